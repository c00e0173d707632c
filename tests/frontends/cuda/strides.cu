// Indices that step through a gang for most arguments, and do not for others.

__global__ void walk(const int *x, int *out, unsigned start, unsigned n, int rounds, int step)
{
    unsigned i = start + threadIdx.x;
    if (i >= n)
        return;
    const int *p = x + i;
    int sum = 0;
#pragma unroll 2
    for (int k = 0; k < rounds; k++, p += step)
        sum += *p;
    out[threadIdx.x] = sum;
}

__global__ void strided(const int *x, int *out, int n)
{
    int sum = 0;
    for (int i = threadIdx.x; i < n; i += 64)
        sum += x[i];
    out[threadIdx.x] = sum;
}

__global__ void across_barriers(const int *x, int *out, int start)
{
    const int *p = x + (start + (int)threadIdx.x);
    int sum = 0;
#pragma unroll 1
    for (int k = 0; k < 3; k++) {
        while (*p < 0)
            p++;
        sum += *p;
        p += 2;
        __syncthreads();
    }
    out[threadIdx.x] = sum;
}

__global__ void divided(const int *x, int4 *out, int start, int n, int live)
{
    int i = start + threadIdx.x;
    const int *middle = x + 500;
    if (threadIdx.x < live)
        out[threadIdx.x] = {middle[i / n], middle[i % n], middle[i / 64], middle[i / n % 7]};
}

template <typename T> __global__ void reversed(const T *x, T *out, int n)
{
    if (threadIdx.x >= n)
        return;
    T item = x[threadIdx.x], result;
    constexpr int count = sizeof(T) / sizeof(int);
    for (int k = 0; k < count; k++)
        (&result.x)[k] = (&item.x)[count - 1 - k];
    out[threadIdx.x] = result;
}

__global__ void edged(const int *x, int *out, int first, int n)
{
    int i = threadIdx.x;
    if (i < first)
        atomicAdd(&out[i], 1);
    else if (i < n)
        out[i] += x[i - 1] + x[i] + x[i + 1] + x[i + 2];
}

__global__ void counted(const int *x, int *out)
{
    __shared__ int table[64];
    table[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(&table[x[threadIdx.x]], 1);
    __syncthreads();
    out[threadIdx.x] = table[threadIdx.x];
}

__global__ void incremented(int4 *x, unsigned n)
{
    int4 item = x[threadIdx.x];
    x[threadIdx.x + threadIdx.x / n * 1000ull] = {item.x + 1, item.y + 1, item.z + 1, item.w + 1};
}

// Lanes take neighbouring places only if `span` is large and `skew` is 0.
template <class Shared> __device__ void spread(int *x, int *out, int span, int skew, int live) {
    __shared__ int memory[128];
    Shared *s = memory;
    int i = threadIdx.x, at = 2 * i - (i & (span - 1)) + (i == 7) * skew;
    if (i < live) s[at] = x[at];
    __syncthreads();
    if (i < live) out[at] = s[at] + s[i];
}

__global__ void spread_plain(int *x, int *out, int span, int skew, int live) {
    spread<int>(x, out, span, skew, live);
}

__global__ void spread_volatile(int *x, int *out, int span, int skew, int live) {
    spread<volatile int>(x, out, span, skew, live);
}

__global__ void shifted_volatile(int *x, int *out) {
    __shared__ volatile int s[65];
    s[threadIdx.x + 1] = x[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = s[threadIdx.x];
}
