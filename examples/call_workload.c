/* Calls the workload of edges.py, with no Python: on a bright square, at two levels. */
#include <stdio.h>

#include "edges.h"

enum { HEIGHT = 2160, WIDTH = 3840 };

static float picture[HEIGHT][WIDTH];
static uint8_t is_edge[HEIGHT][WIDTH];

int main(void) {
    for (int y = 100; y < 200; y++)
        for (int x = 100; x < 200; x++) picture[y][x] = 1;

    edges_arguments call = edges_defaults();
    call.picture = &picture[0][0];
    call.result = &is_edge[0][0];

    for (call.level = 1; call.level <= 2; call.level++) {
        atlas_fault fault;
        if (edges_launch(&call, NULL, &fault) != ATLAS_OK) {
            fprintf(stderr, "%s\n", fault.message);
            return 1;
        }
        int count = 0;
        for (int i = 0; i < HEIGHT * WIDTH; i++) count += call.result[i];
        printf("level %g: %d pixels lie on an edge\n", call.level, count);
    }
    return 0;
}
