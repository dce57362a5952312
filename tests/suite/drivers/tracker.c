/* Follows the rows on standard input through the declarations of model.c. NAMED adds the model's prefix to a name. */

#include <stdio.h>

#include "model.c"

static int read_numbers(NAMED(real) *numbers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        double number;
        if (scanf("%lf", &number) != 1) return 0;
        numbers[i] = (NAMED(real))number;
    }
    return 1;
}

int main(void) {
    enum { SIGNALS = sizeof(NAMED(output)) / sizeof(NAMED(real)) };
    union { NAMED(input) named; NAMED(real) at[GIVEN + 1]; } input = {{0}};
    union { NAMED(output) named; NAMED(real) at[SIGNALS]; } measured, predicted;
    NAMED(real) dt;
    NAMED(tracker) tracker;
    NAMED(track)(&tracker, NAMED(start)());
    while (read_numbers(&dt, 1) && read_numbers(input.at, GIVEN) && read_numbers(measured.at, SIGNALS)) {
        if (!NAMED(predict)(&tracker, &input.named, dt, &predicted.named)) return 1;
        printf("%d", (int)tracker.best.model.location);
        for (int i = 0; i < SIGNALS; i++) printf(" %.17g", (double)predicted.at[i]);
        puts("");
        if (!NAMED(follow)(&tracker, &measured.named, &input.named, dt)) return 1;
    }
    return 0;
}
