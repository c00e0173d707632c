// A whole CUDA program. Its bounds test lets one thread too many through, and 256 threads hide that.
//   atlas-cuda examples/whole_program.cu 256
//   atlas-cuda examples/whole_program.cu 1000
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

__global__ void square(int *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) x[i] = i * i;
}

int main(int argc, char **argv)
{
    int n = argc > 1 ? atoi(argv[1]) : 256;
    std::vector<int> squares(n);
    int *x;
    cudaMalloc(&x, n * sizeof(int));
    square<<<(n + 255) / 256, 256>>>(x, n);
    if (cudaError_t error = cudaMemcpy(squares.data(), x, n * sizeof(int), cudaMemcpyDeviceToHost)) {
        printf("failed: %s\n", cudaGetErrorName(error));
        return 1;
    }
    printf("%d squares add up to %ld\n", n, std::accumulate(squares.begin(), squares.end(), 0L));
    cudaFree(x);
}
