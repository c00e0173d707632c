/* Runs the plan of a workload, from the tables in its header. Private. */
#ifndef ATLAS_WORKLOAD_H
#define ATLAS_WORKLOAD_H

#include "atlas-binding.h"

typedef enum atlas_role {
    ATLAS_ROLE_SCALAR, ATLAS_ROLE_IN, ATLAS_ROLE_INOUT, ATLAS_ROLE_RESULT, ATLAS_ROLE_WORKSPACE
} atlas_role;

/* A field of the arguments. It stands for `bytes` of an array of the graph, from `start`. */
typedef struct atlas_member {
    const char *name;
    atlas_role role;
    size_t offset, array;
    uint64_t start, bytes, element_bytes, alignment, default_bits;
    int is_copied; /* at the end: a result from elsewhere, or an input to a result */
} atlas_member;

typedef enum atlas_home {
    ATLAS_HOME_NONE,     /* under the plan it never exists whole */
    ATLAS_HOME_MEMBER,   /* the caller's memory */
    ATLAS_HOME_ARENA,    /* at `offset` in the workspace */
    ATLAS_HOME_CONSTANT, /* at `contents` */
    ATLAS_HOME_OWN       /* allocated for the whole call, since only a part is a result */
} atlas_home;

/* An array of the graph. */
typedef struct atlas_storage {
    atlas_home home;
    uint64_t bytes, offset;
    const void *contents;
    int64_t first_task, last_task; /* of the traced tasks; it is zeros before the first, or -1 */
} atlas_storage;

typedef enum atlas_setting_kind {
    ATLAS_SET_BITS,   /* a scalar of the kernel is `value` */
    ATLAS_SET_LOADED, /* a scalar is at the byte `value` of the array */
    ATLAS_SET_READ,   /* a buffer starts at that byte */
    ATLAS_SET_WRITTEN
} atlas_setting_kind;

typedef struct atlas_setting {
    atlas_setting_kind kind;
    size_t index, array;
    uint64_t value;
} atlas_setting;

typedef struct atlas_callee {
    const atlas_kernel *(*tables)(void);
    atlas_status (*launch)(const atlas_kernel *, const void *, const atlas_options *,
                           atlas_fault *);
    size_t argument_bytes;
} atlas_callee;

typedef struct atlas_task {
    const char *name, *file; /* with the line of its call */
    int64_t line;
    size_t callee, first_setting, setting_count;
    uint64_t size[3], shared_bytes;
    int is_in_lanes, is_direct; /* whether operands that overlap need no copy */
} atlas_task;

typedef struct atlas_list { /* a part of the workload's `numbers` */
    size_t first, count;
} atlas_list;

struct atlas_call;

/* One task, or several that run tile by tile. */
typedef struct atlas_step {
    size_t task;
    atlas_list cleared;   /* arrays */
    atlas_list originals; /* the traced tasks that it replaces */
    atlas_status (*run_tiles)(struct atlas_call *, const void *tiling);
    const void *tiling;
} atlas_step;

typedef struct atlas_workload {
    const char *name;
    const atlas_member *members; /* the last is the workspace */
    size_t member_count;
    const atlas_storage *arrays;
    size_t array_count;
    const atlas_callee *callees;
    const atlas_task *tasks; /* the traced ones come first, in the order of their calls */
    size_t traced_count;
    const atlas_setting *settings;
    const atlas_step *steps;
    size_t step_count;
    const size_t *numbers;
} atlas_workload;

/* One call. */

typedef struct atlas_memory {
    unsigned char *data;
    void *allocation;
} atlas_memory;

typedef struct atlas_call {
    const atlas_workload *workload;
    const unsigned char *arguments;
    atlas_options options;
    atlas_fault *fault;
    atlas_memory *memory; /* of each array, and then of the workspace */
    double deadline;      /* or 0 */
    int is_overlapped;    /* an argument that is changed shares memory with another */
    int has_started;
} atlas_call;

static inline void atlas_workload_defaults(const atlas_workload *workload, void *arguments) {
    for (size_t i = 0; i < workload->member_count; i++) {
        const atlas_member *member = &workload->members[i];
        if (member->role == ATLAS_ROLE_SCALAR)
            memcpy((unsigned char *)arguments + member->offset, &member->default_bits,
                   member->bytes);
    }
}

static inline atlas_status atlas_workload_measure(const atlas_workload *workload, void *lengths) {
    unsigned char *next = (unsigned char *)lengths;
    for (size_t i = 0; next && i < workload->member_count; i++) {
        const atlas_member *member = &workload->members[i];
        if (member->role == ATLAS_ROLE_SCALAR) continue;
        uint64_t length = member->bytes / member->element_bytes;
        memcpy(next, &length, sizeof length);
        next += sizeof length;
    }
    return ATLAS_OK;
}

static inline unsigned char *atlas_on_cache_line(void *address) {
    return (unsigned char *)address + (0 - (uintptr_t)address) % ATLAS_CACHE_LINE;
}

/* Gives it zeros. Returns 0 if out of memory. */
static inline int atlas_allocate(atlas_memory *memory, uint64_t bytes) {
    memory->allocation = calloc(bytes + ATLAS_CACHE_LINE, 1);
    memory->data = memory->allocation ? atlas_on_cache_line(memory->allocation) : NULL;
    return memory->allocation != NULL;
}

static inline unsigned char *atlas_member_data(const atlas_call *call, const atlas_member *member) {
    uintptr_t address = (uintptr_t)(call->arguments + member->offset);
    if (member->role != ATLAS_ROLE_SCALAR)
        memcpy(&address, call->arguments + member->offset, sizeof address);
    return (unsigned char *)address;
}

static inline int atlas_members_overlap(const atlas_call *call, const atlas_member *a,
                                        const atlas_member *b) {
    uintptr_t first = (uintptr_t)atlas_member_data(call, a);
    uintptr_t second = (uintptr_t)atlas_member_data(call, b);
    return a != b && first && second && a->bytes && b->bytes && first < second + b->bytes &&
           second < first + a->bytes;
}

static inline atlas_status atlas_check_options(const atlas_call *call) {
    const atlas_options *options = &call->options;
    uint64_t extents = 0;
    for (int axis = 0; axis < 3; axis++) extents |= options->grid[axis] | options->lanes[axis];
    if (!(options->timeout >= 0))
        return ATLAS_REFUSE(call->fault, "InvalidArgument", "timeout takes seconds from 0 up");
    if (extents || options->shared_bytes || options->origin || options->buffer_count ||
        options->pool_bytes || options->boundary || options->resonance)
        return ATLAS_REFUSE(call->fault, "InvalidLaunchConfig",
                            "%s is a workload, so its only options are `threads` and `timeout`",
                            call->workload->name);
    return ATLAS_OK;
}

static inline atlas_status atlas_check_members(atlas_call *call) {
    const atlas_member *members = call->workload->members;
    const atlas_member *end = members + call->workload->member_count;
    for (const atlas_member *a = members; a < end; a++) {
        uintptr_t address = (uintptr_t)atlas_member_data(call, a);
        if (a->role == ATLAS_ROLE_SCALAR || !a->bytes) continue;
        if (!address && a->role != ATLAS_ROLE_WORKSPACE)
            return ATLAS_REFUSE(call->fault, "InvalidArgument", "%s is NULL", a->name);
        if (address % a->alignment)
            return ATLAS_REFUSE(call->fault, "InvalidArgument", "%s must be aligned to %d bytes",
                                a->name, (int)a->alignment);
        for (const atlas_member *b = members; b < end; b++) {
            if (a->role == ATLAS_ROLE_IN || !atlas_members_overlap(call, a, b)) continue;
            if (a->role == ATLAS_ROLE_INOUT) call->is_overlapped = 1;
            else if (a->role == ATLAS_ROLE_WORKSPACE || b->role != ATLAS_ROLE_IN || b->is_copied)
                return ATLAS_REFUSE(call->fault, "InvalidArgument", "%s shares memory with %s",
                                    a->name, b->name);
        }
    }
    return ATLAS_OK;
}

/* Returns 0 if out of memory. A result that overlaps an input is computed apart from it. */
static inline int atlas_place_arrays(atlas_call *call) {
    static uint64_t nothing[2] __attribute__((aligned(16)));
    const atlas_workload *workload = call->workload;
    const atlas_member *workspace = &workload->members[workload->member_count - 1];
    atlas_memory *arena = &call->memory[workload->array_count];
    for (const atlas_member *member = workload->members; member < workspace; member++) {
        if (member->role == ATLAS_ROLE_RESULT && member->is_copied) continue;
        atlas_memory *memory = &call->memory[member->array];
        memory->data = member->bytes ? atlas_member_data(call, member) : (unsigned char *)nothing;
        for (const atlas_member *other = workload->members; other < workspace; other++)
            if (member->role == ATLAS_ROLE_RESULT && !memory->allocation &&
                atlas_members_overlap(call, member, other) &&
                !atlas_allocate(memory, member->bytes))
                return 0;
    }
    if (!call->is_overlapped) {
        unsigned char *space = workspace->bytes ? atlas_member_data(call, workspace) : NULL;
        if (!space) arena->allocation = space = (unsigned char *)malloc(workspace->bytes + 1);
        if (!space) return 0;
        arena->data = workspace->bytes ? atlas_on_cache_line(space) : space;
    }
    for (size_t i = 0; i < workload->array_count; i++) {
        const atlas_storage *array = &workload->arrays[i];
        atlas_memory *memory = &call->memory[i];
        if (array->home == ATLAS_HOME_ARENA && arena->data)
            memory->data = arena->data + array->offset;
        if (array->home == ATLAS_HOME_CONSTANT)
            memory->data = (unsigned char *)(uintptr_t)array->contents;
        if (array->home == ATLAS_HOME_OWN && !atlas_allocate(memory, array->bytes)) return 0;
    }
    return 1;
}

/* A task's call of its kernel. The tables are a copy, which says what the graph has proved. */
typedef struct atlas_task_call {
    atlas_kernel kernel;
    atlas_options options;
    unsigned char *arguments;
} atlas_task_call;

/* The caller frees it. It is NULL if out of memory. */
static inline atlas_task_call *atlas_prepare_task(const atlas_call *call, const atlas_task *task) {
    const atlas_workload *workload = call->workload;
    const atlas_callee *callee = &workload->callees[task->callee];
    const atlas_kernel *kernel = callee->tables();
    size_t array_bytes = kernel->array_count * sizeof(atlas_array);
    atlas_task_call *made =
        (atlas_task_call *)calloc(sizeof *made + array_bytes + callee->argument_bytes, 1);
    if (!made) return NULL;
    atlas_array *arrays = (atlas_array *)(void *)(made + 1);
    int is_direct = task->is_direct && !call->is_overlapped;
    made->kernel = *kernel;
    made->kernel.arrays = arrays;
    made->arguments = (unsigned char *)arrays + array_bytes;
    made->options = call->options;
    made->options.shared_bytes = task->shared_bytes;
    uint64_t *size = task->is_in_lanes ? made->options.lanes : made->options.grid;
    memcpy(size, task->size, sizeof task->size);
    for (size_t i = 0; i < kernel->array_count; i++) {
        arrays[i] = kernel->arrays[i];
        if (is_direct) arrays[i].is_changed = 0; /* so that no input is copied */
    }
    for (size_t i = 0; i < task->setting_count; i++) {
        const atlas_setting *setting = &workload->settings[task->first_setting + i];
        uintptr_t address = (uintptr_t)&setting->value;
        if (setting->kind != ATLAS_SET_BITS)
            address = (uintptr_t)call->memory[setting->array].data + setting->value;
        if (setting->kind == ATLAS_SET_BITS || setting->kind == ATLAS_SET_LOADED) {
            const atlas_scalar *scalar = &kernel->scalars[setting->index];
            memcpy(made->arguments + scalar->offset, (const void *)address, scalar->bytes);
            continue;
        }
        memcpy(made->arguments + arrays[setting->index].offset, &address, sizeof address);
        /* A device copies each writable buffer back, and this one may be in read-only memory. */
        int is_constant = workload->arrays[setting->array].home == ATLAS_HOME_CONSTANT;
        if (setting->kind == ATLAS_SET_READ && (is_direct || is_constant || kernel->pointer_count))
            arrays[setting->index].is_writable = 0;
    }
    return made;
}

static inline atlas_status atlas_blame(const atlas_call *call, const atlas_task *task,
                                       atlas_status status) {
    if (status != ATLAS_OK)
        atlas_append(call->fault, " (in %s, called at %s:%lld)", task->name, task->file,
                     (long long)task->line);
    return status;
}

static inline atlas_status atlas_timed_out(const atlas_call *call, const atlas_task *task) {
    atlas_fault *fault = call->fault;
    atlas_explain_refusal(fault, "Timeout", "%s", "");
    fault->file = task->file;
    fault->line = task->line;
    fault->message[0] = 0;
    atlas_append(fault, "%s:%lld: error: Timeout before the end of %s", task->file,
                 (long long)task->line, task->name);
    return ATLAS_FAULTED;
}

static inline atlas_status atlas_run_task(atlas_call *call, const atlas_task *task) {
    double seconds = call->deadline > 0 ? call->deadline - atlas_seconds() : 0;
    if (call->deadline > 0 && !(seconds > 0)) return atlas_timed_out(call, task);
    atlas_task_call *made = atlas_prepare_task(call, task);
    if (!made) return atlas_no_memory(call->fault);
    made->options.timeout = seconds;
    atlas_status status = call->workload->callees[task->callee].launch(
        &made->kernel, made->arguments, &made->options, call->fault);
    free(made);
    call->has_started |= status != ATLAS_REFUSED;
    return atlas_blame(call, task, status);
}

/* As a plain call does. An array that has no memory gets it for as long as it is used. */
static inline atlas_status atlas_run_traced(atlas_call *call, size_t number) {
    const atlas_workload *workload = call->workload;
    for (size_t i = 0; i < workload->array_count; i++) {
        const atlas_storage *array = &workload->arrays[i];
        atlas_memory *memory = &call->memory[i];
        if (array->first_task != (int64_t)number) continue;
        if (memory->data) memset(memory->data, 0, array->bytes);
        else if (!atlas_allocate(memory, array->bytes)) return atlas_no_memory(call->fault);
    }
    atlas_status status = atlas_run_task(call, &workload->tasks[number]);
    for (size_t i = 0; i < workload->array_count; i++) {
        const atlas_storage *array = &workload->arrays[i];
        int is_temporary = array->home == ATLAS_HOME_NONE || array->home == ATLAS_HOME_ARENA;
        if (!is_temporary || array->last_task != (int64_t)number) continue;
        free(call->memory[i].allocation);
        call->memory[i].allocation = NULL;
    }
    return status;
}

/* After a fault in a group, its kernels run one by one, and so meet the first fault of all. */
static inline atlas_status atlas_run_step(atlas_call *call, const atlas_step *step) {
    const atlas_workload *workload = call->workload;
    for (size_t i = 0; i < step->cleared.count; i++) {
        size_t array = workload->numbers[step->cleared.first + i];
        memset(call->memory[array].data, 0, workload->arrays[array].bytes);
    }
    atlas_status status = step->run_tiles ? step->run_tiles(call, step->tiling)
                                          : atlas_run_task(call, &workload->tasks[step->task]);
    if (status != ATLAS_FAULTED || !strcmp(call->fault->kind, "Timeout")) return status;
    atlas_fault first = *call->fault;
    status = ATLAS_OK;
    for (size_t i = 0; i < step->originals.count && status == ATLAS_OK; i++)
        status = atlas_run_traced(call, workload->numbers[step->originals.first + i]);
    if (status != ATLAS_FAULTED) *call->fault = first;
    return ATLAS_FAULTED;
}

/* The plan assumes that the arguments lie apart. If they do not, each launch judges its own. */
static inline atlas_status atlas_run_workload(atlas_call *call) {
    const atlas_workload *workload = call->workload;
    atlas_status status = atlas_place_arrays(call) ? ATLAS_OK : atlas_no_memory(call->fault);
    size_t count = call->is_overlapped ? workload->traced_count : workload->step_count;
    for (size_t i = 0; i < count && status == ATLAS_OK; i++)
        status = call->is_overlapped ? atlas_run_traced(call, i)
                                     : atlas_run_step(call, &workload->steps[i]);
    for (size_t i = 0; i < workload->member_count && status == ATLAS_OK; i++) {
        const atlas_member *member = &workload->members[i];
        if (member->role != ATLAS_ROLE_RESULT || !member->bytes) continue;
        unsigned char *source = call->memory[member->array].data + member->start;
        unsigned char *target = atlas_member_data(call, member);
        if (source != target) memcpy(target, source, member->bytes);
    }
    return status == ATLAS_REFUSED && call->has_started ? ATLAS_FAULTED : status;
}

static inline atlas_status atlas_workload_launch(const atlas_workload *workload,
                                                 const void *arguments,
                                                 const atlas_options *options, atlas_fault *fault) {
    atlas_fault unwanted;
    atlas_call call;
    memset(&call, 0, sizeof call);
    call.workload = workload;
    call.arguments = (const unsigned char *)arguments;
    call.fault = fault ? fault : &unwanted;
    if (options) call.options = *options;
    if (!arguments)
        return ATLAS_REFUSE(fault, "InvalidArgument", "the arguments of %s are NULL",
                            workload->name);
    if (atlas_check_options(&call) || atlas_check_members(&call)) return ATLAS_REFUSED;
    if (call.options.timeout > 0) call.deadline = atlas_seconds() + call.options.timeout;
    call.memory = (atlas_memory *)calloc(workload->array_count + 1, sizeof(atlas_memory));
    if (!call.memory) return atlas_no_memory(fault);
    atlas_status status = atlas_run_workload(&call);
    for (size_t i = 0; i <= workload->array_count; i++) free(call.memory[i].allocation);
    free(call.memory);
    return status;
}

#endif
