// Prints the mean seconds of a small launch, and of one that is followed by a synchronisation.
#include <chrono>
#include <cstdio>

__global__ void increment(int *counts) { counts[threadIdx.x]++; }

const int THREADS = 256, LAUNCHES = 20000;

double seconds_a_launch(int *counts, bool waits)
{
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < LAUNCHES; i++) {
        increment<<<1, THREADS>>>(counts);
        if (waits) cudaDeviceSynchronize();
    }
    cudaDeviceSynchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / LAUNCHES;
}

int main()
{
    int *counts, last;
    cudaMalloc(&counts, THREADS * sizeof(int));
    cudaMemset(counts, 0, THREADS * sizeof(int));
    seconds_a_launch(counts, false);  // warms up
    double alone = seconds_a_launch(counts, false), waiting = seconds_a_launch(counts, true);
    cudaMemcpy(&last, counts + THREADS - 1, sizeof last, cudaMemcpyDeviceToHost);
    printf("%g %g\n", alone, waiting);
    return last != 3 * LAUNCHES;
}
