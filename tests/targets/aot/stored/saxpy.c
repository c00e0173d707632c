// The kernel saxpy, written by atlasasm.
#define _POSIX_C_SOURCE 200809L
#ifdef __cplusplus
#error "compile this file as C; C++ may include its header, and link with it"
#endif
// A fused multiply-add gives other bits. GCC fuses by default, except in the modes of ISO C.
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#elif !defined __STRICT_ANSI__
#pragma GCC optimize("fp-contract=off")
#elif defined __GCC_IEC_559 && __GCC_IEC_559 == 0
#error "this code needs IEEE arithmetic: build it with -ffp-contract=off, and no -ffast-math"
#endif
// With AVX-512, GCC 12 loads a constant such as {1, 1, 0, 0} as {1, 1, 1, 1}.
#if __GNUC__ == 12 && defined __AVX512F__
#pragma GCC target("no-avx512f")
#endif

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#if defined __FAST_MATH__ || __FLT_EVAL_METHOD__ == 1 || __FLT_EVAL_METHOD__ == 2
#error "this code needs IEEE arithmetic: no -ffast-math, and no x87"
#endif
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "this code needs a little-endian processor"
#endif

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline, unused))
#define UNUSED __attribute__((unused))
#define TABLE static const
#define RARELY(condition) __builtin_expect(!!(condition), 0)
// After this, the compiler cannot read a racing load again, and use what it did not check.
#define OPAQUE(value) __asm__("" : "+r"(value))
#define OPAQUE_IN_MEMORY(value) __asm__("" : "+m"(value))
// On ARM, Clang makes `x < c ? x : c` an fminnm, which is wrong for a signalling NaN.
#if defined __clang__ && defined __aarch64__
#define ORDERED(x) __extension__({ __auto_type hidden = (x); __asm__("" : "+m"(hidden)); hidden; })
#else
#define ORDERED(x) x
#endif

INLINE f32 f32_of(u32 bits) { f32 x; memcpy(&x, &bits, 4); return x; }
INLINE f64 f64_of(u64 bits) { f64 x; memcpy(&x, &bits, 8); return x; }
INLINE u32 bits_of_f32(f32 x) { u32 bits; memcpy(&bits, &x, 4); return bits; }
INLINE u64 bits_of_f64(f64 x) { u64 bits; memcpy(&bits, &x, 8); return bits; }
INLINE u32 leading_zeros32(u32 x) { return x ? __builtin_clz(x) : 32; }
INLINE u64 leading_zeros64(u64 x) { return x ? __builtin_clzll(x) : 64; }
INLINE u64 high_half_u64(u64 a, u64 b) { return __extension__((unsigned __int128)a * b >> 64); }

#define WIDTH 64
#define LANE_BYTES 4

// A gang's WIDTH lanes run together. A vector of the IR is an array of PARTS vectors, each as wide
// as the processor's, and `k` counts them. A mask has one bit for each lane.
#include <sched.h>
#include <stdlib.h>

#ifdef __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES (WIDTH < VECTOR_BYTES / LANE_BYTES ? WIDTH : VECTOR_BYTES / LANE_BYTES)
#define PARTS (WIDTH / LANES)
#define UNROLLED _Pragma("GCC unroll 32")
#define EACH_PART(lanes) UNROLLED for (int k = 0; k * LANES < (lanes); k++)
#define EACH_LANE UNROLLED for (int l = 0; l < LANES; l++)
#pragma GCC diagnostic ignored "-Wpragmas"
#ifdef __clang__
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#endif
#pragma GCC diagnostic ignored "-Wpsabi"
// The tests on a gang's first lane are printed as they come, also where the type decides them.
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wtautological-compare"

typedef void *ptr;
INLINE ptr advanced(ptr base, u64 bytes) { return (u8 *)base + (i64)bytes; }

#define VECTOR_OF(T) typedef T T##v __attribute__((vector_size(LANES * sizeof(T))));
VECTOR_OF(u8) VECTOR_OF(u16) VECTOR_OF(u32) VECTOR_OF(u64) VECTOR_OF(f32)
VECTOR_OF(i8) VECTOR_OF(i16) VECTOR_OF(i32) VECTOR_OF(i64) VECTOR_OF(f64)
#if LANE_BYTES == 8
typedef i64v boolv;
#else
typedef i32v boolv;
#endif
#define BOOLEANS(comparison) __builtin_convertvector(comparison, boolv)

#define SCALAR_ACCESSES(T) \
    INLINE T read_##T(const void *at) { T x; memcpy(&x, at, sizeof x); return x; } \
    INLINE void write_##T(ptr at, T x) { memcpy(at, &x, sizeof x); }
SCALAR_ACCESSES(ptr) SCALAR_ACCESSES(bool)

// U is the unsigned type of T's width. No function takes a vector, since GCC remarks on the ABI of
// those that are wider than the processor's.
#define OPERATIONS_ON(T, U) \
    SCALAR_ACCESSES(T) \
    INLINE T##v all_##T(T x) { U bits; memcpy(&bits, &x, sizeof x); return (T##v)((U##v){0} + bits); } \
    INLINE T##v read_##T##v(const void *at, int lanes, int k) { \
        T##v x = {0}; \
        memcpy(&x, (const u8 *)at + k * sizeof x, lanes < LANES ? lanes * sizeof(T) : sizeof x); \
        return x; \
    }
OPERATIONS_ON(u8, u8) OPERATIONS_ON(u16, u16) OPERATIONS_ON(u32, u32) OPERATIONS_ON(u64, u64)
OPERATIONS_ON(f32, u32) OPERATIONS_ON(f64, u64)

// These give or take the part `k`. Where `l` counts its lanes, LANE is the one in the gang.
#define LANE (k * LANES + l)
#define LANEWISE(T, one) __extension__({ T##v made = {0}; for (int l = 0; l < LANES; l++) made[l] = one; made; })
#define UNROLLED_LANEWISE(T, one) __extension__({ T##v made = {0}; EACH_LANE made[l] = one; made; })
#define SELECT(T, I, test, a, b) __extension__({ \
    const I##v chosen = __builtin_convertvector(test, I##v); \
    (T##v)(((I##v)(a) & chosen) | ((I##v)(b) & ~chosen)); })
#define PART_WITH(a, b, lane) ((lane) < WIDTH ? a : b)[(lane) % WIDTH / LANES]
#define SHUFFLE(T, U, a, b, order) UNROLLED_LANEWISE(T, PART_WITH(a, b, order[LANE])[order[LANE] % LANES])
// A shuffle in which each part draws only on the parts that its first and last lanes draw on.
#ifdef __clang__
#define SHUFFLE_TWO SHUFFLE
#else
#define SHUFFLE_TWO(T, U, a, b, order) __builtin_shuffle( \
    PART_WITH(a, b, order[k * LANES]), PART_WITH(a, b, order[k * LANES + LANES - 1]), \
    UNROLLED_LANEWISE(U, order[LANE] % LANES + (order[LANE] / LANES != order[k * LANES] / LANES) * LANES))
#endif
#define GATHER(T, base, offsets) UNROLLED_LANEWISE(T, read_##T(advanced(base, (offsets)[l])))
#define READ_STRIDED(T, at, stride) UNROLLED_LANEWISE(T, read_##T(advanced(at, LANE * (stride))))
#define WRITE(T, at, part, lanes) do { \
    const T##v whole = part; \
    memcpy(advanced(at, k * sizeof whole), &whole, lanes < LANES ? lanes * sizeof(T) : sizeof whole); \
} while (0)
#define WRITE_STRIDED(T, at, part, stride) EACH_LANE write_##T(advanced(at, LANE * (stride)), (part)[l])
#define WRITE_MASKED(T, at, part, mask) \
    for (int l = 0; l < LANES; l++) if ((u64)(mask) >> LANE & 1) write_##T(advanced(at, LANE * sizeof(T)), (part)[l])
#define COMPARE_SWAP(T, at, old, new, order) __extension__({ \
    T found = old; \
    __atomic_compare_exchange_n((T *)(at), &found, new, false, order, __ATOMIC_RELAXED); \
    found; })

INLINE boolv all_bool(bool x) { return (boolv){0} - (int)x; }

INLINE boolv from_mask(u64 mask, int k) {
    static const u32 bits[] = {1, 2, 4, 8, 16, 32, 64, 128};
    const u32v own = read_u32v(bits, LANES, 0) << (k * LANES & 31);
    return BOOLEANS((all_u32((u32)(mask >> (k * LANES & 32))) & own) == own);
}

INLINE u64 mask_of_part(boolv part) {
#if defined __AVX2__ && LANES * LANE_BYTES == 32 && LANE_BYTES == 4
    return __builtin_ia32_movmskps256((f32v)part);
#elif defined __AVX2__ && LANES * LANE_BYTES == 32
    return __builtin_ia32_movmskpd256((f64v)part);
#elif defined __SSE2__ && LANES * LANE_BYTES == 16 && LANE_BYTES == 4
    return __builtin_ia32_movmskps((f32v)part);
#else
    u64 mask = 0;
    EACH_LANE mask |= (u64)(part[l] & 1) << l;
    return mask;
#endif
}

INLINE u64 to_mask(const boolv *parts) {
    u64 mask = 0;
    EACH_PART(WIDTH) mask |= mask_of_part(parts[k]) << k * LANES;
    return mask;
}

__attribute__((noinline, cold)) UNUSED static bool may_go_on(ptr v1, ptr v2, u64 v3) {
    _Alignas(64) u8 slot1[16] = {0};
    ptr v4;
    u64 v6, v15;
    {
        v4 = slot1;
        const ptr v5 = advanced(v2, 3ull * 8);
        v6 = read_u64(v5);
        const bool v7 = v6 != 0ull;
        if (!v7) goto b1;
    }
    {
        const ptr v8 = advanced(v1, 18ull * 8);
        const u64 v9 = read_u64(v8);
        const u32 v10 = (u32)v9;
        clock_gettime(v10, v4);
        const u64 v11 = read_u64(v4);
        const u64 v12 = v11 * 0x3b9aca00ull;
        const ptr v13 = advanced(v4, 1ull * 8);
        const u64 v14 = read_u64(v13);
        v15 = v12 + v14;
        const ptr v16 = advanced(v2, 4ull * 8);
        const u64 v17 = read_u64(v16);
        const bool v18 = v17 <= v15;
        if (!v18) goto b1;
    }
    {
        const ptr v19 = (ptr)(uintptr_t)v6;
        const u64 v20 = ((u64 (*)(void))(uintptr_t)v19)();
        const u64 v21 = v15 + v20;
        const ptr v22 = advanced(v2, 4ull * 8);
        write_u64(v22, v21);
    }
b1:;
    {
        const ptr v23 = advanced(v1, 8ull * 8);
        const u64 v24 = __atomic_load_n((u64 *)v23, __ATOMIC_RELAXED);
        const u64 v25 = v3;
        const bool v26 = (i64)v25 <= (i64)v24;
        return v26;
    }
}

UNUSED static void record_stop(ptr v27, ptr v28, u64 v29) {
    ptr v31;
    u64 v32, v33;
    {
        const ptr v30 = advanced(v28, 6ull * 8);
        write_u64(v30, v29);
        v31 = advanced(v27, 8ull * 8);
        v32 = v29;
    }
b2:;
    {
        v33 = __atomic_load_n((u64 *)v31, __ATOMIC_RELAXED);
        const bool v34 = (i64)v32 < (i64)v33;
        if (!v34) goto b3;
    }
    {
        COMPARE_SWAP(u64, v31, v33, v32, __ATOMIC_RELAXED);
        goto b2;
    }
b3:;
    {
        return ;
    }
}

void saxpy_atlas_code(u64 *v35, u64 *v36) {
    const u64 grid_x = v35[20];
    const u64 extent_x = v35[21];
    const u64 dimension0_of_x = v35[22];
    const u64 dimension0_of_y = v35[23];
    const u64 dimension0_of_z = v35[24];
    const u64 base_of_x = v35[25];
    const u64 base_of_y = v35[26];
    const u64 scalar_of_a = v35[27];
    const u64 base_of_z = v35[28];
    u64 v38, credit_1 = 0, v42, v43, v47, block_1 = 0, block_x_1 = 0, v57;
    u64 tried_1 = 0, v58, v114, v115, v116, counter_1 = 0, v117, counter_2 = 0;
    u64 counter_3 = 0, v178, v183, v186, v197, v199, remaining_1 = 0, v207;
    u64 v208, v210, v211, remaining_2 = 0, v234, v235, v237, v238;
    u64 remaining_3 = 0, v279, v280, v282, v285;
    _Alignas(64) u8 slot2[512] = {0}, slot3[512] = {0};
    ptr v39, v40;
    bool v101, v102;
    f32v loaded_1[PARTS] = {0}, loaded_2[PARTS] = {0}, loaded_3[PARTS] = {0}, v230[PARTS], loaded_4[PARTS] = {0}, v273[PARTS];
    f32 v284;
    {
        const ptr v37 = advanced(v35, 16ull * 8);
        v38 = read_u64(v37);
        credit_1 = 16384ull;
        // line 9: ldg.f32 r0, x[%gid]
        v39 = slot2;
        // line 12: stg.f32 z[%gid], r2
        v40 = slot3;
        const ptr v41 = advanced(v35, 17ull * 8);
        v42 = read_u64(v41);
    }
b4:;
    {
        v43 = __atomic_fetch_add((u64 *)v35, v42, __ATOMIC_RELAXED);
        const bool v44 = v43 < v38;
        if (!v44) goto b5;
    }
    {
        const u64 v45 = v43 + v42;
        const bool v46 = v45 < v38;
        v47 = v46 ? v45 : v38;
        block_1 = v43;
        const u64 v48 = v43 % grid_x;
        block_x_1 = v48;
    }
b6:;
    {
        const u64 v49 = block_x_1;
        const u64 v50 = grid_x - v49;
        const u64 v51 = block_1;
        const u64 v52 = v47 - v51;
        const bool v53 = v52 < v50;
        const u64 v54 = v53 ? v52 : v50;
        const bool v55 = v54 < 4096ull;
        const u64 v56 = v55 ? v54 : 4096ull;
        v57 = v56 - 1ull;
        tried_1 = 0ull;
    }
b7:;
    {
        v58 = tried_1;
        const u64 v59 = block_1;
        const u64 v60 = v59;
        const u64 v61 = v58;
        const u64 v62 = block_x_1;
        const u64 v63 = v62;
        const u64 v64 = extent_x;
        const u64 v65 = dimension0_of_x;
        const u64 v66 = dimension0_of_y;
        const u64 v67 = dimension0_of_z;
        const u64 v68 = v60 * 0xffffffffffffff00ull;
        const u64 v69 = v68 + 0xffffffffffffff00ull;
        const u64 v70 = v61 * 0xffffffffffffff00ull;
        const u64 v71 = v69 + v70;
        const u64 v72 = v71 + v65;
        const bool v73 = (i64)0ull <= (i64)v72;
        const u64 v74 = v71 + v66;
        const bool v75 = (i64)0ull <= (i64)v74;
        const u64 v76 = v71 + v67;
        const bool v77 = (i64)0ull <= (i64)v76;
        const u64 v78 = v70 + 0xffffffffffffff00ull;
        const u64 v79 = v63 * 0xffffffffffffff00ull;
        const u64 v80 = v78 + v79;
        const u64 v81 = v80 + v64;
        const bool v82 = (i64)0ull <= (i64)v81;
        const u64 v83 = block_1;
        const bool v84 = v83 < 0x400000000000ull;
        const bool v85 = v58 < 0x400000000000ull;
        const u64 v86 = block_x_1;
        const bool v87 = v86 < 0x400000000000ull;
        const bool v88 = extent_x < 0x800000000000ull;
        const bool v89 = dimension0_of_x < 0x800000000000ull;
        const bool v90 = dimension0_of_y < 0x800000000000ull;
        const bool v91 = dimension0_of_z < 0x800000000000ull;
        const bool v92 = v88 & v89;
        const bool v93 = v92 & v90;
        const bool v94 = v93 & v91;
        const bool v95 = v94 & v73;
        const bool v96 = v95 & v75;
        const bool v97 = v96 & v77;
        const bool v98 = v97 & v82;
        const bool v99 = v98 & v84;
        const bool v100 = v99 & v85;
        v101 = v100 & v87;
        v102 = v58 == 0ull;
        const bool v103 = v102 ^ true;
        const bool v104 = v101 | v103;
        if (!v104) goto b8;
    }
    {
        const bool v105 = v101 ^ true;
        const bool v106 = v102 | v105;
        if (!v106) goto b9;
    }
    {
        const bool v107 = v58 == v57;
        const u64 v108 = v58 - 1ull;
        const u64 v109 = v58 >> 1ull;
        const u64 v110 = v107 ? v108 : v109;
        const u64 v111 = v102 ? v57 : v110;
        tried_1 = v111;
        const bool v112 = v111 != 0ull;
        if (v112) goto b7;
    }
b9:;
    {
        const u64 v113 = tried_1;
        v114 = block_1;
        v115 = block_x_1;
        v116 = v113 + 1ull;
        counter_1 = 0ull;
    }
b10:;
    {
        v117 = counter_1;
        const bool v118 = v117 < v116;
        if (!v118) goto b11;
    }
    {
        const u64 v119 = v114 + v117;
        block_1 = v119;
        const u64 v120 = v115 + v117;
        block_x_1 = v120;
        const u64 v121 = credit_1;
        const u64 v122 = v121 - 88ull;
        credit_1 = v122;
        const u64 v123 = credit_1;
        const bool v124 = (i64)0ull <= (i64)v123;
        if (!RARELY(!v124)) goto b12;
    }
    {
        credit_1 = 16384ull;
        const u64 v125 = block_1;
        const bool v126 = may_go_on(v35, v36, v125);
        if (!RARELY(!v126)) goto b12;
    }
    {
        const u64 v127 = __builtin_ctzll(0xffffffffffffffffull);
        const ptr v128 = advanced(v36, 5ull * 8);
        write_u64(v128, 1ull);
        const ptr v129 = advanced(v36, 7ull * 8);
        write_u64(v129, v127);
        goto b13;
    }
b12:;
    {
        counter_2 = 0ull;
    }
b14:;
    {
        const u64 v130 = counter_2;
        const u64 v131 = v130 >> 2ull;
        const u64 v132 = v130 & 3ull;
        const u64 v133 = v132 * 64ull;
        const u64 v134 = v131 * 256ull;
        const u64 v135 = v134 + v133;
        // line 9: ldg.f32 r0, x[%gid]
        const u64 v136 = block_1;
        const u64 v137 = v136 * 256ull;
        const u64 v138 = v137 + v135;
        const u64 v139 = v138 * 4ull;
        const ptr v140 = (ptr)(uintptr_t)base_of_x;
        const ptr v141 = advanced(v140, v139);
        // line 10: ldg.f32 r1, y[%gid]
        const ptr v142 = (ptr)(uintptr_t)base_of_y;
        const ptr v143 = advanced(v142, v139);
        // line 11: mad.f32 r2, a, r0, r1
        const u32 v144 = (u32)scalar_of_a;
        const f32 v145 = f32_of(v144);
        u32v v153[PARTS];
        u32v v155[PARTS];
        EACH_PART(64) {
            // line 9: ldg.f32 r0, x[%gid]
            const f32v v146 = read_f32v(v141, 64, k);
            loaded_1[k] = v146;
            const f32v v147 = loaded_1[k];
            // line 10: ldg.f32 r1, y[%gid]
            const f32v v148 = read_f32v(v143, 64, k);
            loaded_2[k] = v148;
            const f32v v149 = loaded_2[k];
            // line 11: mad.f32 r2, a, r0, r1
            const f32v v150 = all_f32(v145);
            const f32v v151 = v150 * v147;
            const f32v v152 = v151 + v149;
            v153[k] = (u32v)v152;
            const u32v v154 = v153[k] & all_u32(0x7fffffffu);
            v155[k] = all_u32(0x7f800000u) - v154;
        }
        // line 12: stg.f32 z[%gid], r2
        const ptr v156 = (ptr)(uintptr_t)base_of_z;
        const ptr v157 = advanced(v156, v139);
        f32v v165[PARTS];
        EACH_PART(64) {
            // line 11: mad.f32 r2, a, r0, r1
            const u32v v158 = v155[k];
            const u32v v159 = (u32v)((i32v)v158 >> 31);
            const u32v v160 = v159;
            const u32v v161 = v160 ^ all_u32(0xffffffffu);
            const u32v v162 = v153[k] & v161;
            const u32v v163 = v160 & all_u32(0x7fc00000u);
            const u32v v164 = v162 | v163;
            v165[k] = (f32v)v164;
        }
        EACH_PART(64) {
            // line 12: stg.f32 z[%gid], r2
            WRITE(f32, v157, v165[k], 64);
        }
        const u64 v166 = v130 + 1ull;
        counter_2 = v166;
        const bool v167 = v166 < 4ull;
        if (v167) goto b14;
    }
    {
        const u64 v168 = v117 + 1ull;
        counter_1 = v168;
        goto b10;
    }
b8:;
    {
        const u64 v169 = credit_1;
        const u64 v170 = v169 - 116ull;
        credit_1 = v170;
        const u64 v171 = credit_1;
        const bool v172 = (i64)0ull <= (i64)v171;
        if (!RARELY(!v172)) goto b15;
    }
    {
        credit_1 = 16384ull;
        const u64 v173 = block_1;
        const bool v174 = may_go_on(v35, v36, v173);
        if (!RARELY(!v174)) goto b15;
    }
    {
        const u64 v175 = __builtin_ctzll(0xffffffffffffffffull);
        const ptr v176 = advanced(v36, 5ull * 8);
        write_u64(v176, 2ull);
        const ptr v177 = advanced(v36, 7ull * 8);
        write_u64(v177, v175);
        goto b13;
    }
b15:;
    {
        counter_3 = 0ull;
    }
b16:;
    {
        v178 = counter_3;
        const u64 v179 = v178 >> 2ull;
        const u64 v180 = v178 & 3ull;
        const u64 v181 = v180 * 64ull;
        const u64 v182 = v179 * 256ull;
        v183 = v182 + v181;
        // line 9: ldg.f32 r0, x[%gid]
        const u64 v184 = block_1;
        const u64 v185 = v184 * 256ull;
        v186 = v185 + v183;
        const u64 v187 = block_x_1;
        const u64 v188 = v187 * 256ull;
        const u64 v189 = v188 + v183;
        const bool v190 = v189 < extent_x;
        const u64 v191 = v190 ? extent_x : v189;
        const u64 v192 = v191 - v189;
        const u64 v193 = v192 & 63ull;
        const u64 v194 = 1ull << v193;
        const u64 v195 = v194 - 1ull;
        const bool v196 = v192 < 64ull;
        v197 = v196 ? v195 : 0xffffffffffffffffull;
        const bool v198 = v197 != 0ull;
        if (!v198) goto b17;
    }
    {
        v199 = v186 * 4ull;
        const bool v200 = 63ull < dimension0_of_x;
        const u64 v201 = v200 ? dimension0_of_x : 63ull;
        const u64 v202 = v201 - 63ull;
        const bool v203 = v186 < v202;
        if (RARELY(!v203)) goto b18;
    }
    {
        const ptr v204 = (ptr)(uintptr_t)base_of_x;
        const ptr v205 = advanced(v204, v199);
        EACH_PART(64) {
            const f32v v206 = read_f32v(v205, 64, k);
            loaded_3[k] = v206;
        }
        goto b19;
    }
b18:;
    {
        remaining_1 = v197;
    }
b20:;
    {
        v207 = remaining_1;
        v208 = __builtin_ctzll(v207);
        const u64 v209 = v208 * 4ull;
        v210 = v199 + v209;
        v211 = v186 + v208;
        const bool v212 = v211 < dimension0_of_x;
        if (!RARELY(!v212)) goto b21;
    }
    {
        const u64 v213 = v183 + v208;
        const ptr v214 = advanced(v36, 5ull * 8);
        write_u64(v214, 3ull);
        const ptr v215 = advanced(v36, 7ull * 8);
        write_u64(v215, v213);
        const ptr v216 = advanced(v36, 8ull * 8);
        write_u64(v216, v211);
        goto b13;
    }
b21:;
    {
        const ptr v217 = (ptr)(uintptr_t)base_of_x;
        const ptr v218 = advanced(v217, v210);
        const f32 v219 = read_f32(v218);
        const ptr v220 = advanced(v39, v208 * 4);
        write_f32(v220, v219);
        const u64 v221 = v207 - 1ull;
        const u64 v222 = v207 & v221;
        remaining_1 = v222;
        const bool v223 = v222 != 0ull;
        if (v223) goto b20;
    }
    {
        EACH_PART(64) {
            const f32v v224 = read_f32v(v39, 64, k);
            const f32v v225 = v224;
            loaded_3[k] = v225;
        }
    }
b19:;
    {
        // line 10: ldg.f32 r1, y[%gid]
        const bool v226 = 63ull < dimension0_of_y;
        const u64 v227 = v226 ? dimension0_of_y : 63ull;
        const u64 v228 = v227 - 63ull;
        const bool v229 = v186 < v228;
        EACH_PART(64) {
            // line 9: ldg.f32 r0, x[%gid]
            v230[k] = loaded_3[k];
        }
        if (RARELY(!v229)) goto b22;
    }
    {
        // line 10: ldg.f32 r1, y[%gid]
        const ptr v231 = (ptr)(uintptr_t)base_of_y;
        const ptr v232 = advanced(v231, v199);
        EACH_PART(64) {
            const f32v v233 = read_f32v(v232, 64, k);
            loaded_4[k] = v233;
        }
        goto b23;
    }
b22:;
    {
        remaining_2 = v197;
    }
b24:;
    {
        v234 = remaining_2;
        v235 = __builtin_ctzll(v234);
        const u64 v236 = v235 * 4ull;
        v237 = v199 + v236;
        v238 = v186 + v235;
        const bool v239 = v238 < dimension0_of_y;
        if (!RARELY(!v239)) goto b25;
    }
    {
        const u64 v240 = v183 + v235;
        const ptr v241 = advanced(v36, 5ull * 8);
        write_u64(v241, 4ull);
        const ptr v242 = advanced(v36, 7ull * 8);
        write_u64(v242, v240);
        const ptr v243 = advanced(v36, 8ull * 8);
        write_u64(v243, v238);
        goto b13;
    }
b25:;
    {
        const ptr v244 = (ptr)(uintptr_t)base_of_y;
        const ptr v245 = advanced(v244, v237);
        const f32 v246 = read_f32(v245);
        const ptr v247 = advanced(v39, v235 * 4);
        write_f32(v247, v246);
        const u64 v248 = v234 - 1ull;
        const u64 v249 = v234 & v248;
        remaining_2 = v249;
        const bool v250 = v249 != 0ull;
        if (v250) goto b24;
    }
    {
        EACH_PART(64) {
            const f32v v251 = read_f32v(v39, 64, k);
            const f32v v252 = v251;
            loaded_4[k] = v252;
        }
    }
b23:;
    {
        // line 11: mad.f32 r2, a, r0, r1
        const u32 v253 = (u32)scalar_of_a;
        const f32 v254 = f32_of(v253);
        u32v v264[PARTS];
        u32v v266[PARTS];
        EACH_PART(64) {
            // line 10: ldg.f32 r1, y[%gid]
            const f32v v255 = loaded_4[k];
            // line 11: mad.f32 r2, a, r0, r1
            const f32v v256 = all_f32(v254);
            const f32v v257 = v256 * v230[k];
            const f32v v258 = v257 + v255;
            const u32v v259 = (u32v)v258;
            const u32v v260 = v259 & all_u32(0x7fffffffu);
            const u32v v261 = all_u32(0x7f800000u) - v260;
            const u32v v262 = v261;
            const u32v v263 = (u32v)((i32v)v262 >> 31);
            v264[k] = v263;
            const u32v v265 = v264[k] ^ all_u32(0xffffffffu);
            v266[k] = v259 & v265;
        }
        // line 12: stg.f32 z[%gid], r2
        const bool v267 = 63ull < dimension0_of_z;
        const u64 v268 = v267 ? dimension0_of_z : 63ull;
        const u64 v269 = v268 - 63ull;
        const bool v270 = v186 < v269;
        EACH_PART(64) {
            // line 11: mad.f32 r2, a, r0, r1
            const u32v v271 = v264[k] & all_u32(0x7fc00000u);
            const u32v v272 = v266[k] | v271;
            v273[k] = (f32v)v272;
        }
        if (RARELY(!v270)) goto b26;
    }
    {
        // line 12: stg.f32 z[%gid], r2
        const bool v274 = v197 == 0xffffffffffffffffull;
        if (RARELY(!v274)) goto b27;
    }
    {
        const ptr v275 = (ptr)(uintptr_t)base_of_z;
        const ptr v276 = advanced(v275, v199);
        EACH_PART(64) {
            WRITE(f32, v276, v273[k], 64);
        }
        goto b17;
    }
b27:;
    {
        const ptr v277 = (ptr)(uintptr_t)base_of_z;
        const ptr v278 = advanced(v277, v199);
        EACH_PART(64) {
            WRITE_MASKED(f32, v278, v273[k], v197);
        }
        goto b17;
    }
b26:;
    {
        EACH_PART(64) {
            WRITE(f32, v40, v273[k], 64);
        }
        remaining_3 = v197;
    }
b28:;
    {
        v279 = remaining_3;
        v280 = __builtin_ctzll(v279);
        const u64 v281 = v280 * 4ull;
        v282 = v199 + v281;
        const ptr v283 = advanced(v40, v280 * 4);
        v284 = read_f32(v283);
        v285 = v186 + v280;
        const bool v286 = v285 < dimension0_of_z;
        if (!RARELY(!v286)) goto b29;
    }
    {
        const u64 v287 = v183 + v280;
        const ptr v288 = advanced(v36, 5ull * 8);
        write_u64(v288, 5ull);
        const ptr v289 = advanced(v36, 7ull * 8);
        write_u64(v289, v287);
        const ptr v290 = advanced(v36, 8ull * 8);
        write_u64(v290, v285);
        goto b13;
    }
b29:;
    {
        const ptr v291 = (ptr)(uintptr_t)base_of_z;
        const ptr v292 = advanced(v291, v282);
        write_f32(v292, v284);
        const u64 v293 = v279 - 1ull;
        const u64 v294 = v279 & v293;
        remaining_3 = v294;
        const bool v295 = v294 != 0ull;
        if (v295) goto b28;
    }
b17:;
    {
        const u64 v296 = v178 + 1ull;
        counter_3 = v296;
        const bool v297 = v296 < 4ull;
        if (v297) goto b16;
    }
    {
    }
b11:;
    {
        const u64 v298 = block_x_1;
        const u64 v299 = v298 + 1ull;
        const bool v300 = v299 == grid_x;
        const u64 v301 = v300 ? 0ull : v299;
        block_x_1 = v301;
        const u64 v302 = block_1;
        const u64 v303 = v302 + 1ull;
        block_1 = v303;
        const bool v304 = v303 < v47;
        if (v304) goto b6;
        goto b4;
    }
b13:;
    {
        const u64 v305 = block_1;
        record_stop(v35, v36, v305);
    }
b5:;
    {
        return ;
    }
}
