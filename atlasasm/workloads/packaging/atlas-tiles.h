/* Runs a group of a workload's tasks tile by tile, on this processor's threads. Private.

   Each call of a kernel runs some of its launch's blocks. An array that only passes between the
   tasks is a window in each thread, whose base is shifted so that the kernel's indices and checks
   are still those of the whole array. */
#ifndef ATLAS_TILES_H
#define ATLAS_TILES_H

#include "atlas-cpu.h"
#include "atlas-workload.h"

#define ATLAS_ALL_BLOCKS (1ull << 62)
#define ATLAS_WINDOW_STAGGER (13 * ATLAS_CACHE_LINE) /* or loads would wait for unrelated stores */

/* Tile `t` runs the blocks from `firsts[t]` up to `stops[t]`. */
typedef struct atlas_stage {
    size_t task;
    atlas_status (*find_code)(const atlas_kernel *, const atlas_cpu_code **, atlas_fault *);
    const uint64_t *firsts, *stops;
    int writes_for_cache;
} atlas_stage;

/* In tile `t` it starts at the array's byte `origins[t]`. The tile uses the bytes from `starts[t]`
   up to `ends[t]`, of which the tile before it has left those before `fresh[t]`. */
typedef struct atlas_window {
    size_t array;
    uint64_t capacity;
    const uint64_t *origins, *starts, *fresh, *ends;
    const uint64_t *finished; /* if the array is needed whole: the bytes that each tile completes */
    int is_overwritten;
} atlas_window;

/* Tile `t` first gives a whole array zeros, from the byte `bounds[t]` up to `bounds[t + 1]`. */
typedef struct atlas_clearing {
    size_t array;
    const uint64_t *bounds;
} atlas_clearing;

/* A thread takes a run: the tiles from `runs[r]` up to `runs[r + 1]`. The last runs are seams,
   which wait for all the others. */
typedef struct atlas_tiling {
    const atlas_stage *stages;
    size_t stage_count;
    const atlas_window *windows;
    size_t window_count;
    const atlas_clearing *clearings;
    size_t clearing_count;
    const uint64_t *runs;
    uint64_t run_count, seam_count;
} atlas_tiling;

/* A thread's own launch of a stage. */
typedef struct atlas_staged {
    atlas_task_call *made;
    atlas_bound bound;
    const atlas_cpu_code *code;
    uint64_t *launch;
} atlas_staged;

typedef struct atlas_tiler {
    atlas_worker worker; /* first, so that its words lead back here */
    atlas_job job;
    struct atlas_tiled *tiled;
    atlas_staged *stages;
    unsigned char **windows;
    size_t last_stage;
} atlas_tiler;

typedef struct atlas_tiled {
    atlas_call *call;
    const atlas_tiling *tiling;
    atlas_cpu_code code; /* with room for every stage */
    atlas_tiler *tilers;
    unsigned threads;
    uint64_t next_run, end_run;
    int has_stopped;
    void *window_memory;
} atlas_tiled;

static inline const atlas_task *atlas_stage_task(const atlas_tiled *tiled, size_t stage) {
    return &tiled->call->workload->tasks[tiled->tiling->stages[stage].task];
}

/* The number of the array's window, or -1. */
static inline int atlas_window_of(const atlas_tiling *tiling, const atlas_setting *setting) {
    for (size_t i = 0; setting->kind >= ATLAS_SET_READ && i < tiling->window_count; i++)
        if (tiling->windows[i].array == setting->array) return (int)i;
    return -1;
}

/* Keeps the halo that the tile before has left, and gives the new bytes zeros. */
static inline void atlas_slide_window(const atlas_window *window, unsigned char *data,
                                      uint64_t tile) {
    uint64_t origin = window->origins[tile], start = window->starts[tile];
    uint64_t fresh = window->fresh[tile], end = window->ends[tile];
    if (start < fresh && origin != window->origins[tile - 1])
        memmove(data + (start - origin), data + (start - window->origins[tile - 1]), fresh - start);
    if (fresh < end && !window->is_overwritten) memset(data + (fresh - origin), 0, end - fresh);
}

static inline void atlas_export_window(const atlas_tiled *tiled, const atlas_window *window,
                                       const unsigned char *data, uint64_t tile) {
    unsigned char *whole = tiled->call->memory[window->array].data;
    uint64_t start = window->finished[tile], end = window->finished[tile + 1];
    if (start < end) memcpy(whole + start, data + (start - window->origins[tile]), end - start);
    if (tile + 1 == tiled->tiling->runs[tiled->tiling->run_count])
        memset(whole + end, 0, tiled->call->workload->arrays[window->array].bytes - end);
}

static inline void atlas_run_stage(atlas_tiler *tiler, size_t number, uint64_t tile) {
    const atlas_tiling *tiling = tiler->tiled->tiling;
    const atlas_task *task = atlas_stage_task(tiler->tiled, number);
    const atlas_setting *settings = tiler->tiled->call->workload->settings + task->first_setting;
    atlas_staged *staged = &tiler->stages[number];
    const atlas_kernel *kernel = staged->bound.kernel;
    uint64_t *words = staged->launch + ATLAS_LAUNCH_ARGUMENTS;
    for (size_t i = 0; i < task->setting_count; i++) {
        int window = atlas_window_of(tiling, &settings[i]);
        if (window < 0) continue;
        uint64_t base = (uintptr_t)tiler->windows[window] - tiling->windows[window].origins[tile];
        staged->bound.regions[settings[i].index].address = base + settings[i].value;
    }
    atlas_fill_words(&staged->bound, words);
    for (size_t i = 0; tiling->stages[number].writes_for_cache && i < kernel->word_count; i++)
        if (kernel->words[i].kind == ATLAS_WORD_STREAMING) words[i] = UINT64_MAX;
    staged->launch[ATLAS_LAUNCH_NEXT_BLOCK] = tiling->stages[number].firsts[tile];
    staged->launch[ATLAS_LAUNCH_BLOCK_COUNT] = tiling->stages[number].stops[tile];
    tiler->job.launch = staged->launch;
    tiler->last_stage = number;
    staged->code->run(staged->launch, tiler->worker.words);
}

/* Returns 0 after a fault, or if the time has run out. */
static inline int atlas_run_tile(atlas_tiler *tiler, uint64_t tile) {
    const atlas_tiling *tiling = tiler->tiled->tiling;
    if (__atomic_load_n(&tiler->tiled->has_stopped, __ATOMIC_RELAXED)) return 0;
    if (tiler->job.deadline > 0 && atlas_seconds() >= tiler->job.deadline) return 0;
    for (size_t i = 0; i < tiling->window_count; i++)
        atlas_slide_window(&tiling->windows[i], tiler->windows[i], tile);
    for (size_t i = 0; i < tiling->clearing_count; i++) {
        const uint64_t *bounds = tiling->clearings[i].bounds + tile;
        unsigned char *whole = tiler->tiled->call->memory[tiling->clearings[i].array].data;
        if (bounds[0] < bounds[1]) memset(whole + bounds[0], 0, bounds[1] - bounds[0]);
    }
    for (size_t i = 0; i < tiling->stage_count; i++) {
        const atlas_stage *stage = &tiling->stages[i];
        if (stage->firsts[tile] < stage->stops[tile]) atlas_run_stage(tiler, i, tile);
        if (tiler->worker.words[ATLAS_WORKER_SITE]) return 0;
    }
    for (size_t i = 0; i < tiling->window_count; i++)
        if (tiling->windows[i].finished)
            atlas_export_window(tiler->tiled, &tiling->windows[i], tiler->windows[i], tile);
    return 1;
}

/* A kernel in a long loop watches only its own record. */
static inline void atlas_stop_tiles(atlas_tiled *tiled) {
    if (__atomic_exchange_n(&tiled->has_stopped, 1, __ATOMIC_RELAXED)) return;
    for (unsigned i = 0; i < tiled->threads; i++)
        for (size_t j = 0; j < tiled->tiling->stage_count; j++)
            __atomic_store_n(&tiled->tilers[i].stages[j].launch[ATLAS_LAUNCH_LAST_BLOCK],
                             UINT64_MAX, __ATOMIC_RELAXED);
}

/* To `atlas_work`, this is a kernel's code. */
static inline void atlas_take_tiles(uint64_t *launch, uint64_t *words) {
    atlas_tiler *tiler = (atlas_tiler *)(void *)words;
    atlas_tiled *tiled = tiler->tiled;
    const uint64_t *runs = tiled->tiling->runs;
    uint64_t run;
    (void)launch;
    while ((run = __atomic_fetch_add(&tiled->next_run, 1, __ATOMIC_RELAXED)) < tiled->end_run)
        for (uint64_t tile = runs[run]; tile < runs[run + 1]; tile++)
            if (!atlas_run_tile(tiler, tile)) {
                atlas_stop_tiles(tiled);
                return;
            }
}

static inline atlas_status atlas_bind_stage(atlas_tiled *tiled, atlas_tiler *tiler, size_t number) {
    atlas_call *call = tiled->call;
    const atlas_task *task = atlas_stage_task(tiled, number);
    atlas_staged *staged = &tiler->stages[number];
    atlas_task_call *made = staged->made = atlas_prepare_task(call, task);
    if (!made) return atlas_no_memory(call->fault);
    for (size_t i = 0; i < task->setting_count; i++) {
        const atlas_setting *setting = &call->workload->settings[task->first_setting + i];
        int window = atlas_window_of(tiled->tiling, setting);
        if (window < 0) continue;
        /* Until a tile gives it an address, it has one that no memory overlaps. */
        uint64_t address = (1ull << 62) + ((uint64_t)window << 48) + setting->value;
        atlas_array *array = (atlas_array *)(uintptr_t)&made->kernel.arrays[setting->index];
        memcpy(made->arguments + array->offset, &address, sizeof address);
        array->is_cleared = 0;
    }
    if (tiled->tiling->stages[number].find_code(&made->kernel, &staged->code, call->fault) ||
        atlas_bind(&staged->bound, &made->kernel, made->arguments, &made->options, call->fault))
        return atlas_blame(call, task, ATLAS_REFUSED);
    for (size_t i = 0; tiler != tiled->tilers && i < made->kernel.declared_count; i++) {
        free(staged->bound.regions[i].sums); /* all threads add to the same ones */
        staged->bound.regions[i].sums = tiled->tilers->stages[number].bound.regions[i].sums;
    }
    size_t words = ATLAS_LAUNCH_ARGUMENTS + made->kernel.word_count + ATLAS_CACHE_LINE / 8;
    if (!(staged->launch = (uint64_t *)calloc(words, 8))) return atlas_no_memory(call->fault);
    staged->launch[ATLAS_LAUNCH_LAST_BLOCK] = ATLAS_ALL_BLOCKS;
    staged->launch[ATLAS_LAUNCH_BLOCKS_PER_CLAIM] = ATLAS_ALL_BLOCKS;
    staged->launch[ATLAS_LAUNCH_CLOCK] = ATLAS_CLOCK;

    atlas_cpu_code *most = &tiled->code, own = *staged->code;
    own.shared_bytes += staged->bound.options.shared_bytes;
    if (most->shared_bytes < own.shared_bytes) most->shared_bytes = own.shared_bytes;
    if (most->saved_bytes < own.saved_bytes) most->saved_bytes = own.saved_bytes;
    if (most->frame_bytes < own.frame_bytes) most->frame_bytes = own.frame_bytes;
    return ATLAS_OK;
}

static inline uint64_t atlas_window_pitch(const atlas_window *window) {
    const uint64_t page = 4096;
    return (window->capacity + page - 1) / page * page + ATLAS_WINDOW_STAGGER;
}

/* Inactive lanes may read anywhere in an array, so the windows lie between margins of that size,
   which take addresses but no memory. Returns 0 if out of memory. */
static inline int atlas_place_windows(atlas_tiled *tiled) {
    const atlas_tiling *tiling = tiled->tiling;
    uint64_t margin = 0, bytes = 0;
    for (size_t i = 0; i < tiling->window_count; i++) {
        uint64_t whole = tiled->call->workload->arrays[tiling->windows[i].array].bytes;
        margin = whole > margin ? whole : margin;
        bytes += atlas_window_pitch(&tiling->windows[i]) * tiled->threads;
    }
    if (!(tiled->window_memory = malloc(2 * margin + bytes + ATLAS_CACHE_LINE))) return 0;
    unsigned char *next = atlas_on_cache_line((unsigned char *)tiled->window_memory + margin);
    for (unsigned i = 0; i < tiled->threads; i++)
        for (size_t j = 0; j < tiling->window_count; j++) {
            tiled->tilers[i].windows[j] = next;
            next += atlas_window_pitch(&tiling->windows[j]);
        }
    return 1;
}

static inline atlas_status atlas_open_tiler(atlas_tiled *tiled, unsigned index) {
    atlas_tiler *tiler = &tiled->tilers[index];
    tiler->tiled = tiled;
    tiler->stages = (atlas_staged *)calloc(tiled->tiling->stage_count, sizeof(atlas_staged));
    tiler->windows = (unsigned char **)calloc(tiled->tiling->window_count + 1, sizeof(void *));
    if (!tiler->stages || !tiler->windows) return atlas_no_memory(tiled->call->fault);
    for (size_t i = 0; i < tiled->tiling->stage_count; i++)
        if (atlas_bind_stage(tiled, tiler, i)) return ATLAS_REFUSED;
    atlas_job job = {&tiled->code, NULL, 0, tiled->call->deadline, 1, 1, &tiler->worker};
    tiler->job = job;
    if (!atlas_init_worker(&tiler->job, 0)) return atlas_no_memory(tiled->call->fault);
    tiler->worker.words[ATLAS_WORKER_NUMBER] = index + 1;
    return ATLAS_OK;
}

static inline void atlas_close_tiler(const atlas_tiled *tiled, atlas_tiler *tiler) {
    for (size_t i = 0; tiler->stages && i < tiled->tiling->stage_count; i++) {
        atlas_bound *bound = &tiler->stages[i].bound;
        for (size_t j = 0; tiler != tiled->tilers && j < bound->region_count; j++)
            if (bound->regions[j].sums == tiled->tilers->stages[i].bound.regions[j].sums)
                bound->regions[j].sums = NULL;
        atlas_release(bound);
        free(tiler->stages[i].launch);
        free(tiler->stages[i].made);
    }
    free(tiler->worker.memory);
    free(tiler->stages);
    free(tiler->windows);
}

/* A thread that gave up did so for another's fault, if there is one, and else for the timeout. */
static inline atlas_status atlas_tiles_outcome(const atlas_tiled *tiled) {
    if (!tiled->has_stopped) return ATLAS_OK;
    atlas_call *call = tiled->call;
    atlas_timed_out(call, atlas_stage_task(tiled, tiled->tiling->stage_count - 1));
    for (unsigned i = 0; i < tiled->threads && !strcmp(call->fault->kind, "Timeout"); i++) {
        const atlas_tiler *tiler = &tiled->tilers[i];
        const uint64_t *words = tiler->worker.words;
        if (!words[ATLAS_WORKER_SITE]) continue;
        atlas_report(&tiler->stages[tiler->last_stage].bound, words[ATLAS_WORKER_SITE],
                     words[ATLAS_WORKER_BLOCK], words[ATLAS_WORKER_LANE],
                     words + ATLAS_WORKER_VALUES);
        atlas_blame(call, atlas_stage_task(tiled, tiler->last_stage), ATLAS_FAULTED);
    }
    return ATLAS_FAULTED;
}

/* Returns 0 if no thread can take them. */
static inline int atlas_share_runs(atlas_tiled *tiled, uint64_t first, uint64_t count) {
    atlas_tiler *tilers = tiled->tilers;
    unsigned is_here = tiled->code.frame_bytes <= ATLAS_CALLER_STACK, started = is_here;
    tiled->next_run = first;
    tiled->end_run = first + count;
    while (started < tiled->threads && started < count &&
           atlas_start_thread(&tilers[started].worker))
        started++;
    if (is_here) atlas_work(&tilers->worker);
    for (unsigned i = is_here; i < started; i++) pthread_join(tilers[i].worker.thread, NULL);
    return started || !count;
}

static inline atlas_status atlas_start_tiles(atlas_tiled *tiled) {
    const atlas_tiling *tiling = tiled->tiling;
    for (unsigned i = 0; i < tiled->threads; i++)
        if (atlas_open_tiler(tiled, i)) return ATLAS_REFUSED;
    if (!atlas_place_windows(tiled)) return atlas_no_memory(tiled->call->fault);
    tiled->call->has_started = 1;
    for (size_t i = 0; i < tiling->stage_count; i++)
        atlas_clear_outputs(&tiled->tilers->stages[i].bound);
    if (!atlas_share_runs(tiled, 0, tiling->run_count) ||
        !atlas_share_runs(tiled, tiling->run_count, tiling->seam_count))
        return atlas_no_memory(tiled->call->fault);
    return atlas_tiles_outcome(tiled);
}

static inline atlas_status atlas_run_tiles(atlas_call *call, const void *tiling) {
    atlas_tiled tiled;
    memset(&tiled, 0, sizeof tiled);
    tiled.call = call;
    tiled.tiling = (const atlas_tiling *)tiling;
    tiled.code.run = atlas_take_tiles;
    tiled.threads = atlas_thread_count(call->options.threads, tiled.tiling->run_count);
    tiled.tilers = (atlas_tiler *)calloc(tiled.threads, sizeof(atlas_tiler));
    if (!tiled.tilers) return atlas_no_memory(call->fault);
    atlas_status status = atlas_start_tiles(&tiled);
    for (unsigned i = tiled.threads; i-- > 0;) atlas_close_tiler(&tiled, &tiled.tilers[i]);
    free(tiled.window_memory);
    free(tiled.tilers);
    return status;
}

#endif
