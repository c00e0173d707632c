/* Calls a built kernel, with no Python: first for a result, then for a fault. */
#include <stdio.h>

#include "histogram.h"

int main(void) {
    uint8_t x[] = {0, 3, 3, 1, 3, 0};
    uint32_t counts[4];
    atlas_fault fault;

    histogram_arguments call = histogram_defaults();
    call.x = x;
    call.n = sizeof x;
    call.counts = counts;
    call.bins = 4;
    if (histogram_launch(&call, NULL, &fault) == ATLAS_OK)
        printf("%u %u %u %u\n", counts[0], counts[1], counts[2], counts[3]);

    x[4] = 9;
    if (histogram_launch(&call, NULL, &fault) == ATLAS_FAULTED)
        printf("%s on line %d, in lane %d, at the index %d\n", fault.kind, (int)fault.line,
               (int)fault.lane, (int)fault.values[0]);
    return 0;
}
