// Kernels whose threads wait for each other. Each takes `out`, and runs in blocks of 96 threads.
#define KERNEL extern "C" __global__ void

__device__ int *own(int *out) { return out + blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL global_lock(int *out) {
    while (atomicCAS(out, 0, 1) != 0) {}
    __threadfence();
    out[1] += threadIdx.x;
    __threadfence();
    atomicExch(out, 0);
}

KERNEL shared_lock(int *out) {
    __shared__ int lock;
    __shared__ volatile int total;
    if (threadIdx.x == 0) lock = total = 0;
    __syncthreads();
    for (int i = 0; i < 2 && threadIdx.x % 8 == 0; i++) {
        while (atomicOr(&lock, 4) & 4) {}
        __threadfence_block();
        total = total + 1;
        __threadfence_block();
        atomicAnd(&lock, ~4);
    }
    __syncthreads();
    *own(out) = total;
}

// Every eighth thread waits for a later one, while the others wait for it at a shuffle.
KERNEL chain(int *out) {
    __shared__ volatile int ready[13];
    int t = threadIdx.x, value = 0;
    if (t < 13) ready[t] = t == 12;
    __syncthreads();
    if (t % 8 == 0) {
        while ((value = ready[t / 8 + 1]) == 0) {}
        ready[t / 8] = value + 1;
    }
    value = __shfl_sync(~0u, value, 0, 8);
    *own(out) = value + 100 * __syncthreads_count(value > 6);
}

KERNEL warp_reduction(int *out) {
    __shared__ int sums[96];
    volatile int *v = sums;
    int t = threadIdx.x;
    sums[t] = t;
    __syncthreads();
    if (t < 32) {
        v[t] += v[t + 64];
        v[t] += v[t + 32];
        v[t] += v[t + 16];  // the first that relies on lockstep
        v[t] += v[t + 8];
        v[t] += v[t + 4];
        v[t] += v[t + 2];
        v[t] += v[t + 1];
    }
    __syncthreads();
    *own(out) = sums[0];
}

KERNEL warp_scan(int *out) {
    __shared__ volatile int v[96];
    int t = threadIdx.x;
    v[t] = 1;
#pragma unroll 1
    for (int step = 1; step < 32; step *= 2)
        if (t % 32 >= step) v[t] += v[t - step];
    *own(out) = v[t ^ 31];
}

KERNEL synchronised_scan(int *out) {
    __shared__ volatile int v[96];
    int t = threadIdx.x, sum = v[t] = 1;
    for (int step = 1; step < 32; step *= 2) {
        __syncwarp();
        if (t % 32 >= step) sum += v[t - step];
        __syncwarp();
        v[t] = sum;
    }
    __syncwarp();
    *own(out) = v[t ^ 31];
}

// The last warp fills a buffer three times, and the others sum it.
KERNEL named_barriers(int *out) {
    __shared__ int buffer[32];
    int t = threadIdx.x, sum = 0, odd = 0;
#pragma unroll 1
    for (int i = 0; i < 3; i++) {
        if (t >= 64) {
            buffer[t - 64] = t * i;
            asm volatile("bar.arrive 1, 96; bar.sync 2, 96;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 96;" ::: "memory");
            sum += buffer[t % 32];
            asm volatile("bar.arrive 2, 96;" ::: "memory");
        }
    }
    if (t < 64)
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.popc.u32 %0, 3, 64, p; }"
                     : "=r"(odd) : "r"(t % 2));
    *own(out) = sum + 1000 * odd;
}

KERNEL memory_barrier(int *out) {
    __shared__ unsigned long long barrier;
    __shared__ int values[2][96];
    unsigned at = __cvta_generic_to_shared(&barrier), t = threadIdx.x, value = t, done;
    if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], 96;" :: "r"(at) : "memory");
    __syncthreads();
#pragma unroll 1
    for (int phase = 0; phase < 3; phase++) {
        unsigned long long state;
        values[phase % 2][t] = value;
        if (t >= 90) {
            asm volatile("mbarrier.arrive_drop.shared.b64 _, [%0];" :: "r"(at) : "memory");
            break;
        }
        asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(state) : "r"(at) : "memory");
        do {
            asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2;"
                         "selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(at), "l"(state) : "memory");
        } while (!done);
        value = values[phase % 2][(t + 31) % 90];
    }
    *own(out) = value;
}

KERNEL barrier_in_both_arms(int *out) {
    __shared__ int values[96];
    int t = threadIdx.x;
    if (t % 3) {
        values[t] = 2 * t;
        asm volatile("barrier.sync 0; // one" ::: "memory");
        *own(out) = values[95 - t];
    } else {
        values[t] = 2 * t;
        asm volatile("barrier.sync 0; // other" ::: "memory");
        *own(out) = -values[95 - t];
    }
}

// The idiom of CUDA's manual: the last block to count itself reads what the others wrote.
KERNEL last_block(int *out) {
    if (threadIdx.x) return;
    out[2 + blockIdx.x] = 5 + blockIdx.x;
    __threadfence();
    if (atomicInc((unsigned *)out, gridDim.x - 1) == gridDim.x - 1) out[1] = out[2] * out[3];
}

__device__ __noinline__ long long now() { return clock64(); }

KERNEL timer(int *out) {
    long long start = now();
    while (now() - start < 1000000) __nanosleep(100);
    *own(out) = now() - start < 1200000;
}

KERNEL never_meeting(int *out) {
    __shared__ volatile int flag;
    flag = 0;
    __syncthreads();
    if (threadIdx.x == 95) flag = 1;
    while (!flag) {}
    if (threadIdx.x != 3) *own(out) = __shfl_sync(~0u, flag, 0);
    __syncthreads();
}

// Lane 0 acquires the second warp's value, and then a shuffle lets its neighbours read that.
KERNEL relayed(int *out) {
    __shared__ int value, ready;
    int t = threadIdx.x, seen = 0;
    if (t == 0) ready = 0;
    __syncthreads();
    if (t == 32) {
        value = 7 + blockIdx.x;
        __threadfence_block();
        atomicExch(&ready, 1);
    }
    if (t == 0) while (!(seen = atomicOr(&ready, 0))) {}
    if (t < 32 && __shfl_sync(~0u, seen, 0)) *own(out) = value;
}

KERNEL shuffled_without_acquiring(int *out) {
    __shared__ int value;
    if (threadIdx.x == 0) value = 7 + blockIdx.x;
    if (threadIdx.x < 32 && __shfl_sync(~0u, threadIdx.x, 0) == 0) *own(out) = value;
    __syncwarp();
}
