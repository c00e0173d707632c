// A radix sort, four bits at a time, with a bug: `scatter` faults, but the mistake is in `scan`.
#include <cstdio>

constexpr int N = 256, THREADS = 64, BLOCKS = N / THREADS, DIGITS = 16;

// counts[d * BLOCKS + b] is how many of block b's keys have the digit d.
__global__ void count(const unsigned *keys, int *counts, int shift)
{
    int digit = keys[blockIdx.x * THREADS + threadIdx.x] >> shift & 15;
    atomicAdd(&counts[digit * BLOCKS + blockIdx.x], 1);
}

// Each of `starts` is meant to be the sum of the counts before it.
__global__ void scan(const int *counts, int *starts)
{
    __shared__ int sums[DIGITS * BLOCKS];
    int i = threadIdx.x;
    sums[i] = counts[i];
    for (int gap = 1; gap < DIGITS * BLOCKS; gap *= 2) {
        __syncthreads();
        int left = i >= gap ? sums[i - gap] : 0;
        __syncthreads();
        sums[i] += left;
    }
    starts[i] = sums[i];
}

__global__ void scatter(const unsigned *keys, const int *starts, unsigned *sorted, int shift)
{
    const unsigned *own = keys + blockIdx.x * THREADS;
    int digit = own[threadIdx.x] >> shift & 15;
    int rank = 0;
    for (int k = 0; k < threadIdx.x; k++)
        rank += (own[k] >> shift & 15) == digit;
    int at = starts[digit * BLOCKS + blockIdx.x] + rank;
    sorted[at] = own[threadIdx.x];
}

int main()
{
    unsigned host[N], *keys, *sorted;
    int *counts, *starts;
    for (unsigned i = 0; i < N; i++)
        host[i] = (i * 167 + 13) % 256;
    cudaMalloc(&keys, sizeof host);
    cudaMalloc(&sorted, sizeof host);
    cudaMalloc(&counts, DIGITS * BLOCKS * sizeof(int));
    cudaMalloc(&starts, DIGITS * BLOCKS * sizeof(int));
    cudaMemcpy(keys, host, sizeof host, cudaMemcpyHostToDevice);
    for (int shift = 0; shift < 8; shift += 4) {
        cudaMemset(counts, 0, DIGITS * BLOCKS * sizeof(int));
        count<<<BLOCKS, THREADS>>>(keys, counts, shift);
        scan<<<1, DIGITS * BLOCKS>>>(counts, starts);
        scatter<<<BLOCKS, THREADS>>>(keys, starts, sorted, shift);
        cudaMemcpy(keys, sorted, sizeof host, cudaMemcpyDeviceToDevice);
    }
    if (cudaMemcpy(host, keys, sizeof host, cudaMemcpyDeviceToHost) != cudaSuccess)
        return 1;
    printf("%u %u %u ... %u\n", host[0], host[1], host[2], host[N - 1]);
}
