// The kernels of a transformer block. transformer.py has the same ones in Python.

constexpr int TILE = 16, ROW = 256, HEAD = 64;

template <typename Combine> __device__ float reduce(float value, Combine combine)
{
    __shared__ float part[ROW];
    int lane = threadIdx.x;
    part[lane] = value;
    __syncthreads();
    for (int stride = ROW / 2; stride > 0; stride >>= 1) {
        if (lane < stride)
            part[lane] = combine(part[lane], part[lane + stride]);
        __syncthreads();
    }
    value = part[0];
    __syncthreads();
    return value;
}

__device__ float block_sum(float value)
{
    return reduce(value, [](float a, float b) { return a + b; });
}

__global__ void layer_norm(const float *x, const float *gain, const float *bias, float *out, int n)
{
    x += blockIdx.x * n, out += blockIdx.x * n;
    float total = 0.0f, squares = 0.0f;
    for (int i = threadIdx.x; i < n; i += ROW)
        total += x[i];
    float mean = block_sum(total) / n;
    for (int i = threadIdx.x; i < n; i += ROW)
        squares += (x[i] - mean) * (x[i] - mean);
    float scale = rsqrtf(block_sum(squares) / n + 1e-5f);
    for (int i = threadIdx.x; i < n; i += ROW)
        out[i] = (x[i] - mean) * scale * gain[i] + bias[i];
}

// This thread's element of a product. Each row of a and of b lies a pitch after the last.
template <bool transposes_b>
__device__ float product(const float *a, int a_pitch, const float *b, int b_pitch, int m, int k, int n)
{
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float total = 0.0f;
    for (int start = 0; start < k; start += TILE) {
        a_tile[y][x] = row < m && start + x < k ? a[row * a_pitch + start + x] : 0.0f;
        int at = transposes_b ? column * b_pitch + start + y : (start + y) * b_pitch + column;
        b_tile[y][x] = column < n && start + y < k ? b[at] : 0.0f;
        __syncthreads();
        for (int i = 0; i < TILE; i++)
            total += a_tile[y][i] * b_tile[i][x];
        __syncthreads();
    }
    return total;
}

__global__ void linear(const float *a, const float *b, const float *bias, float *out, int m, int k, int n)
{
    int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
    float total = product<false>(a, k, b, n, m, k, n);
    if (row < m && column < n)
        out[row * n + column] = total + bias[column];
}

// A row of qkv has a token's queries, keys and values, each of n features. A head is a layer of the grid.
__global__ void scores(const float *qkv, float *out, int m, int n)
{
    int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
    const float *queries = qkv + blockIdx.z * HEAD;
    float total = product<true>(queries, 3 * n, queries + n, 3 * n, m, HEAD, m);
    if (row < m && column < m)
        out[(blockIdx.z * m + row) * m + column] = total * rsqrtf(HEAD);
}

__global__ void softmax(const float *x, float *out, int n)
{
    x += blockIdx.x * n, out += blockIdx.x * n;
    float greatest = -INFINITY, total = 0.0f;
    for (int i = threadIdx.x; i < n; i += ROW)
        greatest = fmaxf(greatest, x[i]);
    greatest = reduce(greatest, [](float a, float b) { return fmaxf(a, b); });
    for (int i = threadIdx.x; i < n; i += ROW)
        total += out[i] = expf(x[i] - greatest);
    total = block_sum(total);
    for (int i = threadIdx.x; i < n; i += ROW)
        out[i] /= total;
}

__global__ void attend(const float *weights, const float *qkv, float *out, int m, int n)
{
    int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
    const float *values = qkv + 2 * n + blockIdx.z * HEAD;
    float total = product<false>(weights + blockIdx.z * m * m, m, values, 3 * n, m, m, HEAD);
    if (row < m && column < HEAD)
        out[row * n + blockIdx.z * HEAD + column] = total;
}

__global__ void gelu(const float *x, float *out, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float v = x[i];
        out[i] = 0.5f * v * (1.0f + tanhf(0.7978845608f * (v + 0.044715f * v * v * v)));
    }
}

__global__ void add(const float *x, const float *y, float *out, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        out[i] = x[i] + y[i];
}
