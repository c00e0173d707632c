/* The kernel saxpy, in blocks of 256. Written by atlas-build. */
#ifndef ATLAS_KERNEL_saxpy_H
#define ATLAS_KERNEL_saxpy_H

#include "atlas-cpu.h"

#if ATLAS_INTERFACE_VERSION != 4
#error "this kernel was built for another version of atlas-runtime.h"
#endif

typedef struct saxpy_arguments {
    float a; /* .param a f32 = 2.5 */
    uint64_t n; /* the size n */
    const float *x; /* .in x f32[n] */
    const float *y; /* .in y f32[n] */
    float *z; /* .out z f32[n] */
} saxpy_arguments;

/* How many elements each buffer has, of the type that its pointer has. */
typedef struct saxpy_lengths {
    uint64_t x;
    uint64_t y;
    uint64_t z;
} saxpy_lengths;

/* Arguments with the parameters' defaults, and zero for all else. */
static inline saxpy_arguments saxpy_defaults(void);

/* Works out the lengths from the parameters and sizes. `fault` may be NULL. */
static inline atlas_status saxpy_measure(
    const saxpy_arguments *arguments, saxpy_lengths *lengths, atlas_fault *fault);

/* Runs the kernel to its end. `options` and `fault` may be NULL. */
static inline atlas_status saxpy_launch(
    const saxpy_arguments *arguments, const atlas_options *options, atlas_fault *fault);

/* The rest is private. */

ATLAS_EXTERN void saxpy_atlas_code(uint64_t *launch, uint64_t *worker);

static inline const atlas_kernel *saxpy_atlas_tables(void) {
    static const atlas_scalar scalars[] = {
        {"a", offsetof(saxpy_arguments, a), 4, 0, 0, 1075838976, 0xffffffffffffffffu},
        {"n", offsetof(saxpy_arguments, n), 8, 0, 1, 0, 0xffffffffffffffffu},
    };
    static const atlas_array arrays[] = {
        {"x", offsetof(saxpy_arguments, x), NULL, 4, 0, 1, 0, 0, 0, 0, 4},
        {"y", offsetof(saxpy_arguments, y), NULL, 4, 1, 1, 0, 0, 0, 0, 4},
        {"z", offsetof(saxpy_arguments, z), NULL, 4, 2, 1, 1, 1, 0, 0, 4},
    };
    static const atlas_word words[] = {
        {ATLAS_WORD_GRID, 0, 0},
        {ATLAS_WORD_EXTENT, 0, 0},
        {ATLAS_WORD_DIMENSION, 0, 0},
        {ATLAS_WORD_DIMENSION, 1, 0},
        {ATLAS_WORD_DIMENSION, 2, 0},
        {ATLAS_WORD_BASE, 0, 0},
        {ATLAS_WORD_BASE, 1, 0},
        {ATLAS_WORD_SCALAR, 0, 0},
        {ATLAS_WORD_BASE, 2, 0},
    };
    static const atlas_site sites[] = {
        {"Abandoned", "examples/saxpy.atl", 9, "ldg.f32 r0, x[%gid]", 0, 0},
        {"Abandoned", "examples/saxpy.atl", 9, "ldg.f32 r0, x[%gid]", 0, 0},
        {"BufferOutOfBounds", "examples/saxpy.atl", 9, "ldg.f32 r0, x[%gid]", 0, 1},
        {"BufferOutOfBounds", "examples/saxpy.atl", 10, "ldg.f32 r1, y[%gid]", 1, 1},
        {"BufferOutOfBounds", "examples/saxpy.atl", 12, "stg.f32 z[%gid], r2", 2, 1},
    };
    static const atlas_reported reported[] = {
        {0, 0, NULL},
        {0, 0, NULL},
        {0, 0, NULL},
    };
    static const atlas_term terms[] = {
        {ATLAS_SCALAR, 1, 0},
        {ATLAS_SCALAR, 1, 0},
        {ATLAS_SCALAR, 1, 0},
        {ATLAS_SCALAR, 1, 0},
    };
    static const atlas_formula formulas[] = {
        {"n", 0},
        {"n", 1},
        {"n", 2},
        {"n", 3},
    };
    static const atlas_kernel kernel = {
        "saxpy", {256, 1, 1},
        scalars, 2,
        arrays, 3, 3,
        words, 9,
        sites, 5,
        reported,
        terms,
        formulas, 3,
        3, 1, 1,
        NULL, 0, 0,
        0,
        1, 0, 0,
        NULL,
        0,
        4, 0,
        NULL, 0,
        0,
    };
    return &kernel;
}

static inline saxpy_arguments saxpy_defaults(void) {
    saxpy_arguments arguments;
    memset(&arguments, 0, sizeof arguments);
    atlas_set_defaults(saxpy_atlas_tables(), &arguments);
    return arguments;
}

static inline atlas_status saxpy_measure(
    const saxpy_arguments *arguments, saxpy_lengths *lengths, atlas_fault *fault) {
    return atlas_measure(saxpy_atlas_tables(), arguments, lengths, fault);
}

static inline atlas_status saxpy_launch(
    const saxpy_arguments *arguments, const atlas_options *options, atlas_fault *fault) {
    const atlas_kernel *kernel = saxpy_atlas_tables();
    static const atlas_cpu_code code = {
        saxpy_atlas_code, NULL, NULL,
        ATLAS_ANY_PROCESSOR,
        92288, 0, 0,
    };
    return atlas_cpu_launch(kernel, &code, arguments, options, fault);
}

#endif
