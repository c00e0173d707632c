// Reductions, scans and a sort as CUDA's textbooks write them, for blocks of 128 threads.

__global__ void halving(const int *x, int *out)
{
    extern __shared__ int s[];
    unsigned t = threadIdx.x;
    s[t] = x[blockIdx.x * blockDim.x + t];
    __syncthreads();
    for (unsigned gap = blockDim.x / 2; gap > 32; gap >>= 1) {
        if (t < gap)
            s[t] += s[t + gap];
        __syncthreads();
    }
    if (t < 32) {
        volatile int *v = s;
        for (int gap = 32; gap > 0; gap /= 2) {
            int sum = v[t] + v[t + gap];
            __syncwarp();
            v[t] = sum;
            __syncwarp();
        }
    }
    if (t == 0)
        out[blockIdx.x] = s[0];
}

__global__ void shuffled(const int *x, int *out)
{
    __shared__ int s[32];
    int t = threadIdx.x, sum = x[blockIdx.x * blockDim.x + t];
    for (int gap = 16; gap > 0; gap /= 2)
        sum += __shfl_down_sync(~0u, sum, gap);
    if (t % 32 == 0)
        s[t / 32] = sum;
    __syncthreads();
    sum = t < blockDim.x / 32 ? s[t] : 0;
    if (t < 32)
        for (int gap = 16; gap > 0; gap /= 2)
            sum += __shfl_down_sync(~0u, sum, gap);
    if (t == 0)
        out[blockIdx.x] = sum;
}

// Blelloch's exclusive scan, of two items for each thread.
__global__ void sweeps(const int *x, int *out)
{
    __shared__ int s[256];
    int t = threadIdx.x, first = blockIdx.x * 256 + 2 * t, gap = 1;
    s[2 * t] = x[first];
    s[2 * t + 1] = x[first + 1];
    for (int count = 128; count > 0; count /= 2, gap *= 2) {
        __syncthreads();
        if (t < count)
            s[gap * (2 * t + 2) - 1] += s[gap * (2 * t + 1) - 1];
    }
    if (t == 0)
        s[255] = 0;
    for (int count = 1; count < 256; count *= 2) {
        gap /= 2;
        __syncthreads();
        if (t < count) {
            int left = gap * (2 * t + 1) - 1, right = left + gap, held = s[left];
            s[left] = s[right];
            s[right] += held;
        }
    }
    __syncthreads();
    out[first] = s[2 * t];
    out[first + 1] = s[2 * t + 1];
}

__global__ void bitonic(const int *x, int *out)
{
    __shared__ int s[128];
    unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    s[t] = x[i];
    __syncthreads();
    for (unsigned run = 2; run <= blockDim.x; run *= 2)
        for (unsigned gap = run / 2; gap > 0; gap /= 2) {
            unsigned other = t ^ gap;
            if (other > t && (s[t] > s[other]) == ((t & run) == 0)) {
                int held = s[t];
                s[t] = s[other];
                s[other] = held;
            }
            __syncthreads();
        }
    out[i] = s[t];
}

// Each warp moves its positive items to the front of its own 32.
__global__ void compacted(const int *x, int *out)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32, item = x[i];
    unsigned kept = __ballot_sync(~0u, item > 0);
    if (item > 0)
        out[i - lane + __popc(kept & ((1u << lane) - 1))] = item;
}
