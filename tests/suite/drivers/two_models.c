/* One program with two models that have no name, and with two source FMUs of them. */

#include <stdio.h>

#define ROOM_DECLARATIONS_ONLY
#include "room.c"
#define BALL_DECLARATIONS_ONLY
#include "ball.c"

const char *first_fmi2GetVersion(void), *second_fmi2GetVersion(void);

int main(void) {
    learned_model room = learned_start();
    const learned_input setting = {21, 6};
    ball_model ball = ball_start();
    const ball_input none = {0};
    if (!learned_step(&room, &setting, LEARNED_PERIOD) || !ball_step(&ball, &none, 0.1)) return 1;
    printf("%d %.3f %s %s\n", room.location == LEARNED_LOCATION_HEATING, ball.state.h_d1, first_fmi2GetVersion(), second_fmi2GetVersion());
    return 0;
}
