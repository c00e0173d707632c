/* Calls `summary` and `fused_lookups` from threads, wrongly, and with little memory.
   Link with --wrap for malloc, calloc and pthread_create. */
#include <assert.h>

#include "fused_lookups.h"
#include "summary.h"

enum { N = 20011, LOOKUPS = 3000, CALLERS = 4 };

static long countdown = -1; /* the allocation that finds it 0 fails */

static int fails(void) { return countdown >= 0 && countdown-- == 0; }

void *__real_malloc(size_t), *__real_calloc(size_t, size_t);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
void *__wrap_malloc(size_t size) { return fails() ? NULL : __real_malloc(size); }
void *__wrap_calloc(size_t count, size_t size) {
    return fails() ? NULL : __real_calloc(count, size);
}
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument) {
    return fails() ? 1 : __real_pthread_create(thread, attributes, start, argument);
}

typedef struct results {
    float middle[N], total, least;
} results;

static float x[N];
static results expected, found[CALLERS];

static atlas_status summarise(results *into, unsigned threads, atlas_fault *fault) {
    summary_arguments call = {x, into->middle, &into->total, &into->least, NULL};
    atlas_options options = {.threads = threads};
    memset(into, 0x55, sizeof *into);
    return summary_launch(&call, &options, fault);
}

static void *call_often(void *into) {
    for (unsigned round = 0; round < 20; round++)
        assert(!summarise(into, 1 + round % 3, NULL) && !memcmp(into, &expected, sizeof expected));
    return NULL;
}

static void threads_call_at_once(void) {
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        assert(!pthread_create(&callers[i], NULL, call_often, &found[i]));
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
}

static void each_allocation_may_fail(void) {
    int failures = 0;
    for (long failing = 0, is_met = 1; is_met; failing++) {
        atlas_fault fault;
        countdown = failing;
        atlas_status status = summarise(found, 2, &fault);
        is_met = countdown < 0;
        countdown = -1;
        failures += status != ATLAS_OK;
        if (status) assert(!strcmp(fault.kind, "OutOfMemory"));
        else assert(!memcmp(found, &expected, sizeof expected));
    }
    assert(failures > 20);
}

static void a_fault_is_reported_with_little_memory(void) {
    static int32_t places[LOOKUPS];
    static float result[LOOKUPS];
    fused_lookups_arguments call = {x, places, places, result, NULL};
    atlas_options options = {.threads = 1};
    places[7] = 10;
    assert(fused_lookups_launch(&call, NULL, NULL) == ATLAS_FAULTED);
    for (long failing = 0, is_met = 1; is_met; failing++) {
        atlas_fault fault;
        countdown = failing;
        atlas_status status = fused_lookups_launch(&call, &options, &fault);
        is_met = countdown < 0;
        countdown = -1;
        if (status == ATLAS_REFUSED) assert(is_met && !strcmp(fault.kind, "OutOfMemory"));
        else assert(status == ATLAS_FAULTED && fault.lane == 7);
    }
}

static void show_refusal(const summary_arguments *call, atlas_options options) {
    atlas_fault fault;
    assert(summary_launch(call, &options, &fault) == ATLAS_REFUSED);
    puts(fault.message);
}

int main(void) {
    for (int i = 0; i < N; i++) x[i] = (float)(i * 37 % 101) / 7;
    assert(!summarise(&expected, 1, NULL));
    threads_call_at_once();
    each_allocation_may_fail();
    a_fault_is_reported_with_little_memory();

    summary_arguments call = {x, found->middle, &found->total, &found->least, NULL};
    summary_lengths lengths;
    assert(!summary_measure(&call, &lengths, NULL) && lengths.middle == N && lengths.least == 1);
    show_refusal(NULL, (atlas_options){0});
    show_refusal(&call, (atlas_options){.timeout = -1});
    show_refusal(&call, (atlas_options){.lanes = {5}});
    call.least = call.total;
    show_refusal(&call, (atlas_options){0});
    call.middle = NULL;
    show_refusal(&call, (atlas_options){0});
    call.x = (const float *)((uintptr_t)x + 1);
    show_refusal(&call, (atlas_options){0});
    return 0;
}
