// Build with --fmad=false, and without -use_fast_math or --ftz.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;

#define INLINE static __device__ __forceinline__
#define ORDERED(x) x
#define TABLE static __device__ const
#define RARELY(condition) (condition)
#define KERNEL(x, y, z) extern "C" __global__ __launch_bounds__((x) * (y) * (z))
#define GLOBAL
#define LOCAL
#define DECLARE_LOCAL __shared__
#define SHARED_PARAMETER
#ifndef SHARED_DECLARATION
#define SHARED_DECLARATION extern __shared__ u64 shared_words[];
#endif
#define BLOCK blockIdx.x
#define LANE_X threadIdx.x
#define LANE_Y threadIdx.y
#define LANE_Z threadIdx.z
#define BARRIER() __syncthreads()
#define FENCE() __threadfence()
// One memory may be read as several types, so no pointer is cast. Each is still one instruction.
#define READ_ALIGNED(space, type, x, at) \
    memcpy(&x, __builtin_assume_aligned(at, sizeof(type)), sizeof(type))
#define WRITE_ALIGNED(space, type, at, x) \
    memcpy(__builtin_assume_aligned(at, sizeof(type)), &x, sizeof(type))
#define ATOMIC_MIN atomicMin
#define ATOMIC_CAS atomicCAS
#define ATOMIC_EXCHANGE atomicExch

#define f32_of(bits) __uint_as_float(bits)
#define f64_of(bits) __longlong_as_double((i64)(bits))
#define bits_of_f32(x) __float_as_uint(x)
#define bits_of_f64(x) ((u64)__double_as_longlong(x))
#define high_half_u64(a, b) __umul64hi(a, b)
