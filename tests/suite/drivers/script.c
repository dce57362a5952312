/* Obeys the script on standard input. A line has a letter, a count, a time, the inputs, and for `f` the measurements.
 *
 *   s  steps `count` times    w  steps with a curve    t  sets the time
 *   f  follows a row, and goes on from the tracker's estimate    p  predicts
 *
 * It prints whether that worked, the clocks, the location, the outputs and the state. */

#include <stdio.h>

#include "plant.c"

static NAMED(real) next(void) {
    double number = 0;
    return scanf("%lf", &number) == 1 ? (NAMED(real))number : 0;
}

int main(void) {
    static NAMED(tracker) tracker;
    NAMED(model) model = NAMED(start)();
    NAMED(track)(&tracker, model);
    for (char command; scanf(" %c", &command) == 1;) {
        const long count = (long)next();
        const NAMED(real) dt = next();
        inputs input = { {0} };
        outputs output = { {0} };
        bool worked = true;
        EACH(i, GIVEN) input.at[i] = next();
        if (command == 's') for (long i = 0; worked && i < count; i++) worked = NAMED(step)(&model, &input.named, dt);
#ifdef HAS_CURVES
        if (command == 'w') worked = NAMED(step_with)(&model, &input.named, 1, dt);
#else
        if (command == 'w') worked = NAMED(step)(&model, &input.named, dt);
#endif
        if (command == 't') model.time = dt;
        if (command == 'p') worked = NAMED(predict)(&tracker, &input.named, dt, &output.named);
        if (command == 'f') {
            EACH(i, OUTPUTS) output.at[i] = next();
            worked = NAMED(follow)(&tracker, &output.named, &input.named, dt);
            if (worked) model = tracker.best.model;
        }
        const states state = {model.state};
        output.named = NAMED(observe)(&model, &input.named);
        printf("%d %.17g %.17g %d", worked, (double)model.time, (double)model.dwell, (int)model.location);
        EACH(i, OUTPUTS) printf(" %.17g", (double)output.at[i]);
        EACH(i, STATES) printf(" %.17g", (double)state.at[i]);
        puts("");
    }
    return 0;
}
