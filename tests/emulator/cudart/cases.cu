// The first argument names a case. Each checks what CUDA's documentation promises, and the program
// exits with 1 at the first check that fails. A comment `// @name` marks a line for the tests.
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(bool holds, int line, const char *text) {
    if (!holds) fprintf(stderr, "line %d: %s\n", line, text), exit(1);
}
static void gives(cudaError_t got, cudaError_t wanted, int line) {
    check(got == wanted, line, cudaGetErrorName(got));
}
#define CHECK(x) check(x, __LINE__, #x)
#define OK(x) gives(x, cudaSuccess, __LINE__)
#define FAILS(error, x) gives(x, cudaError##error, __LINE__)
const auto IN = cudaMemcpyHostToDevice, OUT = cudaMemcpyDeviceToHost, ANY = cudaMemcpyDefault;

struct Node { Node *next; int value; };
struct Wide { char tag; double gain; int *out; };
__device__ int table[4] = {1, 2, 3, 4};
__constant__ int gain;
__managed__ int counter = 5;

__global__ void add(int *x, int n) { x[threadIdx.x] += n; }
__global__ void mixed(char a, Wide w, short b) { *w.out = a + w.tag + w.gain * b; }
__global__ void scale() { table[threadIdx.x] *= gain, atomicAdd(&counter, 1); }
__global__ void walk(Node *n, int *sum) { for (; n; n = n->next) *sum += n->value; }
__global__ void greet(int n) { printf("kernel %d\n", n + threadIdx.x); }
__global__ void insist(int n) { assert(threadIdx.x < n); }  // @assert
__global__ void spin(volatile int *flag) { for (flag[1] = 1; !*flag;) {} }
__global__ void sample(cudaTextureObject_t t, float *x) { *x = tex1Dfetch<float>(t, 0); }

static int *zeros(int count) {
    int *x;
    OK(cudaMalloc(&x, count * sizeof *x));  // @malloc
    OK(cudaMemset(x, 0, count * sizeof *x));
    return x;
}

static int at(const int *x) {
    int value;
    OK(cudaMemcpy(&value, x, sizeof value, ANY));
    return value;
}

static void devices() {
    int n;
    size_t size, total;
    char bus[16];
    cudaDeviceProp p;
    cudaFuncCache cache;
    OK(cudaGetDeviceCount(&n)), CHECK(n == 1);
    OK(cudaSetDevice(0)), OK(cudaGetDevice(&n)), CHECK(n == 0);
    OK(cudaGetDeviceProperties(&p, 0));
    CHECK(p.major == 8 && p.warpSize == 32 && p.maxThreadsDim[2] == 64 && p.managedMemory && *p.name);
    OK(cudaDeviceGetAttribute(&n, cudaDevAttrMultiProcessorCount, 0)), CHECK(n == p.multiProcessorCount);
    OK(cudaMemGetInfo(&size, &total)), CHECK(size <= total && total == p.totalGlobalMem);
    OK(cudaRuntimeGetVersion(&n)), CHECK(n / 1000 == CUDART_VERSION / 1000);
    OK(cudaDeviceGetPCIBusId(bus, sizeof bus, 0)), OK(cudaDeviceGetByPCIBusId(&n, bus)), CHECK(n == 0);
    OK(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
    OK(cudaDeviceGetLimit(&size, cudaLimitStackSize)), CHECK(size == 4096);
    OK(cudaDeviceSetCacheConfig(cudaFuncCachePreferL1));
    OK(cudaDeviceGetCacheConfig(&cache)), CHECK(cache == cudaFuncCachePreferL1);
    OK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
    OK(cudaDeviceCanAccessPeer(&n, 0, 0)), CHECK(!n);
    OK(cudaDeviceReset());
    OK(cudaDeviceGetLimit(&size, cudaLimitStackSize)), CHECK(size == 1024);
    CHECK(!strcmp(cudaGetErrorName(cudaErrorNotReady), "cudaErrorNotReady"));
    CHECK(!strcmp(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory"));
    CHECK(!strcmp(cudaGetErrorString(cudaError_t(12345)), "unrecognized error code"));
}

static void copies() {
    const int N = 1 << 20;
    int *a = (int *)malloc(4 * N), *b = (int *)malloc(4 * N), *x = zeros(N), *y = zeros(N);
    for (int i = 0; i < N; i++) a[i] = i * 7;
    OK(cudaMemcpy(x, a, 4 * N, IN)), OK(cudaMemcpy(y, x, 4 * N, cudaMemcpyDeviceToDevice));
    OK(cudaMemcpyAsync(b, y, 4 * N, OUT)), CHECK(!memcmp(a, b, 4 * N));
    OK(cudaMemcpy(b, a + 1, 8, cudaMemcpyHostToHost)), CHECK(b[0] == 7 && b[1] == 14);
    OK(cudaMemcpyPeer(y, 0, x + 3, 0, 4)), CHECK(at(y) == 21);
    OK(cudaMemset(y + 1, 0x101, 4)), CHECK(at(y + 1) == 0x01010101 && at(y + 2) == 14);
    OK(cudaMemcpy(nullptr, nullptr, 0, IN));

    size_t pitch;
    OK(cudaMallocPitch(&x, &pitch, 12, 300)), CHECK(pitch >= 12 && pitch % 256 == 0);
    OK(cudaMemcpy2D(x, pitch, a, 20, 12, 300, IN)), CHECK(at(x + pitch / 4 * 299 + 2) == a[5 * 299 + 2]);
    OK(cudaMemset2D(x + 1, pitch, 0, 4, 300));
    OK(cudaMemcpy2D(y, 12, x, pitch, 12, 300, ANY));
    memset(b, -1, 4 * N);
    OK(cudaMemcpy2D(b, 16, y, 12, 12, 300, OUT));
    for (int r = 0; r < 300; r++) CHECK(b[4 * r] == a[5 * r] && !b[4 * r + 1] && b[4 * r + 3] == -1);

    cudaPitchedPtr box;
    cudaMemcpy3DParms p = {};
    OK(cudaMalloc3D(&box, make_cudaExtent(16, 3, 4))), CHECK(box.xsize == 16 && box.ysize == 3);
    OK(cudaMemset3D(box, 0xFF, make_cudaExtent(16, 3, 4)));
    p.srcPtr = make_cudaPitchedPtr(a, 40, 10, 10), p.srcPos = make_cudaPos(4, 2, 3);
    p.dstPtr = box, p.dstPos = make_cudaPos(8, 1, 1), p.extent = make_cudaExtent(8, 2, 2), p.kind = IN;
    OK(cudaMemcpy3D(&p));
    int *last = (int *)((char *)box.ptr + box.pitch * (2 * 3 + 2));
    CHECK(at(last + 3) == a[400 + 30 + 2] && at(last + 1) == -1);
}

static void symbols() {
    int values[4], three = 3, *x;
    size_t size;
    CHECK(counter == 5), counter += 10;
    OK(cudaMemcpyToSymbol(gain, &three, 4)), OK(cudaMemcpyToSymbol(table, &three, 4, 4));
    scale<<<1, 4>>>();
    OK(cudaMemcpyFromSymbol(values, table, 16)), CHECK(values[0] == 3 && values[1] == 9 && values[3] == 12);
    CHECK(counter == 19);
    add<<<1, 1>>>(&counter, 1);
    OK(cudaMemcpyFromSymbol(values, counter, 4)), CHECK(*values == 20);
    OK(cudaGetSymbolSize(&size, table)), CHECK(size == 16);
    OK(cudaGetSymbolAddress((void **)&x, table));
    add<<<1, 4>>>(x, 1);
    CHECK(at(x + 3) == 13);
    OK(cudaDeviceReset());
    OK(cudaMemcpyFromSymbol(values, table, 16)), CHECK(values[3] == 4 && counter == 5);
}

static cudaPointerAttributes attributes(void *x) {
    cudaPointerAttributes found;
    OK(cudaPointerGetAttributes(&found, x));
    return found;
}

static void host_memory() {
    int *pinned, *seen, *sum, plain[8] = {};
    unsigned flags;
    for (int i = 0; i < 40; i++) {  // the later ones lie at other addresses for kernels
        OK(cudaHostAlloc(&pinned, 16, cudaHostAllocMapped)), memset(pinned, 0, 16);
        if (i % 39) continue;
        OK(cudaHostGetDevicePointer(&seen, pinned + 1, 0));
        add<<<1, 2>>>(seen, 2), add<<<1, 2>>>(pinned, 1);
        OK(cudaDeviceSynchronize()), CHECK(pinned[0] == 1 && pinned[1] == 3 && at(seen + 1) == 2);
        CHECK(attributes(pinned).type == cudaMemoryTypeHost && attributes(seen).hostPointer == pinned + 1);
        OK(cudaHostGetFlags(&flags, pinned)), CHECK(flags == cudaHostAllocMapped);
        OK(cudaFreeHost(pinned));
    }

    OK(cudaHostRegister(plain, 16, 0)), plain[1] = 4, plain[4] = 9;
    add<<<1, 2>>>(plain, 1);
    OK(cudaHostGetDevicePointer(&seen, plain, 0));
    add<<<1, 1>>>(seen + 3, 7);
    OK(cudaMemset(seen + 2, 1, 1));
    CHECK(plain[0] == 1 && plain[1] == 5 && plain[2] == 1 && plain[3] == 7 && at(seen + 1) == 5);
    CHECK(at(plain + 4) == 9 && attributes(plain + 4).type == cudaMemoryTypeUnregistered);
    OK(cudaHostUnregister(plain));

    Node *list = nullptr, *node;
    OK(cudaMallocManaged(&sum, 4)), *sum = 0;
    for (int i = 1; i <= 2000; i++) OK(cudaMallocManaged(&node, sizeof *node)), *node = {list, i}, list = node;
#if CUDART_VERSION >= 13000
    cudaMemLocation place = {cudaMemLocationTypeDevice, 0};
    OK(cudaMemPrefetchAsync(sum, 4, place, 0));
#else
    int place = cudaCpuDeviceId;
    OK(cudaMemPrefetchAsync(sum, 4, place));
#endif
    OK(cudaMemAdvise(sum, 4, cudaMemAdviseSetPreferredLocation, place));
    OK(cudaStreamAttachMemAsync(0, sum));
    CHECK((char *)list - (char *)list->next >= sizeof *list + 256);  // a gap for overruns
    walk<<<1, 1>>>(list, sum);
    OK(cudaDeviceSynchronize()), CHECK(*sum == 2001000);
    CHECK(attributes(list).type == cudaMemoryTypeManaged && attributes(zeros(1)).type == cudaMemoryTypeDevice);
    for (; list; list = node) node = list->next, OK(cudaFree(list));
}

static void launches() {
    int *x = zeros(4), n = 2, blocks, threads;
    void *arguments[] = {&x, &n};
    add<<<1, 4>>>(x, (add<<<1, 1>>>(x, 100), 1));
    OK(cudaLaunchKernel(add, 1, 4, arguments));
    OK(cudaLaunchCooperativeKernel(add, 1, 4, arguments));
    cudaLaunchAttribute together = {cudaLaunchAttributeCooperative};
    together.val.cooperative = 1;
    cudaLaunchConfig_t config = {1, 4, 0, 0, &together, 1};
    OK(cudaLaunchKernelEx(&config, add, x, 10));
    CHECK(at(x) == 115 && at(x + 3) == 15);
    for (int i = 0; i < 2; i++) mixed<<<1, 1>>>(i, {2, 1.5, x}, -4), CHECK(at(x) == i - 4);

    cudaFuncAttributes a;
    size_t room;
    const char *name;
    OK(cudaFuncSetCacheConfig(add, cudaFuncCachePreferShared));
    OK(cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
    OK(cudaFuncGetAttributes(&a, add));
    CHECK(a.maxThreadsPerBlock == 1024 && a.maxDynamicSharedSizeBytes == 65536 && a.ptxVersion == 80);
    add<<<1, 1, 65536>>>(x, 1);
    OK(cudaGetLastError());
    OK(cudaFuncGetName(&name, add)), CHECK(!strcmp(name, "_Z3addPii"));
    OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, add)), CHECK(blocks > 0 && threads == 1024);
    OK(cudaOccupancyAvailableDynamicSMemPerBlock(&room, add, 4, 64));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 64, room)), CHECK(blocks == 4);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 64, room + 1)), CHECK(blocks == 3);
}

static void twice(void *x) { *(int *)x *= 2; }
static void thrice(cudaStream_t, cudaError_t status, void *x) { *(int *)x *= 3 + status; }

static void streams() {
    cudaStream_t s;
    cudaEvent_t start, end;
    cudaMemPool_t pool;
    int *x, value = 1, least, greatest;
    unsigned flags;
    unsigned long long threshold = 77, kept;
    float ms;
    OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    OK(cudaStreamCreateWithPriority(&s, cudaStreamNonBlocking, -100));
    OK(cudaStreamGetPriority(s, &least)), CHECK(least == greatest);
    OK(cudaStreamGetFlags(s, &flags)), CHECK(flags == cudaStreamNonBlocking);
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept)), CHECK(kept == 77);
    OK(cudaEventCreate(&start)), OK(cudaEventCreate(&end)), OK(cudaEventRecord(start, s));
    OK(cudaMallocAsync(&x, 4, s)), OK(cudaMemcpyAsync(x, &value, 4, IN, s));
    add<<<1, 1, 0, s>>>(x, 4);
    OK(cudaMemcpyAsync(&value, x, 4, OUT, s)), OK(cudaFreeAsync(x, s));
    OK(cudaLaunchHostFunc(s, twice, &value)), OK(cudaStreamAddCallback(s, thrice, &value, 0));
    usleep(2000);
    OK(cudaEventRecord(end, s)), OK(cudaStreamWaitEvent(cudaStreamPerThread, end));
    OK(cudaEventSynchronize(end)), OK(cudaStreamQuery(s)), CHECK(value == 30);
    OK(cudaEventElapsedTime(&ms, start, end)), CHECK(ms >= 2);
    OK(cudaEventDestroy(end)), OK(cudaStreamDestroy(s));
}

static void graphs() {
    cudaStream_t s, side;
    cudaEvent_t fork, join;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamCaptureStatus status;
    size_t count;
    int *x = zeros(1), value = 0;
    OK(cudaStreamCreate(&s)), OK(cudaStreamCreate(&side)), OK(cudaEventCreate(&fork)), OK(cudaEventCreate(&join));
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
    add<<<1, 1, 0, s>>>(x, 1);
    OK(cudaEventRecord(fork, s)), OK(cudaStreamWaitEvent(side, fork));
    OK(cudaStreamIsCapturing(side, &status)), CHECK(status == cudaStreamCaptureStatusActive);
    OK(cudaMemcpyAsync(&value, x, 4, OUT, side)), OK(cudaLaunchHostFunc(side, twice, &value));
    OK(cudaEventRecord(join, side)), OK(cudaStreamWaitEvent(s, join));
    OK(cudaMemcpyAsync(x, &value, 4, IN, s));
    OK(cudaStreamEndCapture(s, &graph)), CHECK(at(x) == 0);
    OK(cudaGraphGetNodes(graph, nullptr, &count)), CHECK(count == 4);
    OK(cudaGraphInstantiate(&ready, graph)), OK(cudaGraphDestroy(graph));
    for (int i = 0; i < 3; i++) OK(cudaGraphLaunch(ready, s));
    OK(cudaStreamSynchronize(s)), CHECK(at(x) == 14);
    OK(cudaGraphExecDestroy(ready));
}

static void *work(void *) {
    int *x = zeros(1);
    for (int i = 0; i < 10; i++) add<<<1, 1>>>(x, i);
    OK(cudaGetLastError()), CHECK(at(x) == 45);
    return nullptr;
}

static void threads() {
    pthread_t others[3];
    for (auto &t : others) pthread_create(&t, nullptr, work, nullptr);
    for (auto &t : others) pthread_join(t, nullptr);
}

static void forks() {
    int three = 3, status;
    for (int i = 0; i < 2; i++) {  // before and after the parent's first call
        if (!fork()) work(nullptr), OK(cudaMemcpyFromSymbol(&three, gain, 4)), _exit(three);
        wait(&status), CHECK(status == 0);
        OK(cudaDriverGetVersion(&three));
    }
}

static void late_fork() {
    int *x = zeros(1), status;
    if (!fork()) FAILS(InitializationError, cudaMemset(x, 0, 4)), _exit(0);  // @forked
    wait(&status), CHECK(status == 0 && at(x) == 0);
}

static struct Late {
    int *x;
    ~Late() { if (x) add<<<1, 1>>>(x, 6), printf("late %d\n", at(x)), OK(cudaFree(x)); }
} late;

static void prints() {
    printf("before\n");
    greet<<<1, 2>>>(5);
    OK(cudaDeviceSynchronize()), printf("after\n");
    late.x = zeros(1);
}

static void refusals() {
    int *x = zeros(4), *pinned, host[8];
    cudaStream_t s, side;
    cudaEvent_t event;
    cudaGraph_t graph;
    float ms;
    char *edge = (char *)mmap(nullptr, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(edge + (1 << 19), 1 << 19, PROT_NONE);
    int *large = zeros(1 << 18);
    FAILS(InvalidValue, cudaMemcpy(x, host, 20, IN));  // @overrun
    FAILS(InvalidValue, cudaPeekAtLastError()), threads();
    FAILS(InvalidValue, cudaGetLastError()), OK(cudaGetLastError());
    FAILS(InvalidValue, cudaMemcpy(host, x, 4, IN));  // @swapped
    FAILS(InvalidValue, cudaMemcpy(&x, host, 4, IN));  // @address
    FAILS(InvalidValue, cudaMemcpy(large, edge, 1 << 20, IN));  // @unreadable
    FAILS(InvalidValue, cudaMemcpy(edge, large, 1 << 20, OUT));  // @unwritable
    FAILS(InvalidMemcpyDirection, cudaMemcpy(x, host, 4, cudaMemcpyKind(7)));
    FAILS(InvalidPitchValue, cudaMemcpy2D(x, 4, host, 8, 8, 2, IN));
    FAILS(InvalidValue, cudaMemset(host, 0, 4));
    FAILS(InvalidSymbol, cudaMemcpyToSymbol("gain", host, 4));  // @symbol
    FAILS(InvalidValue, cudaMemcpyToSymbol(gain, host, 8));  // @variable
    FAILS(InvalidValue, cudaMalloc((void **)nullptr, 4));
    FAILS(MemoryAllocation, cudaMalloc(&pinned, size_t(1) << 60));  // @huge
    FAILS(MemoryAllocation, cudaMallocManaged(&pinned, ~size_t(0))), CHECK(!pinned);
    FAILS(InvalidValue, cudaFree(x + 1));  // @interior
    FAILS(InvalidValue, cudaFree(host));
    size_t before, after;
    void *lost = x;
    OK(cudaMemGetInfo(&before, nullptr));
    FAILS(InvalidValue, cudaMalloc((void **)nullptr, 4096));
    FAILS(MemoryAllocation, cudaMalloc(&lost, size_t(1) << 60));
    OK(cudaMemGetInfo(&after, nullptr)), CHECK(after == before && !lost);
    FAILS(InvalidValue, cudaFreeHost(x));  // @wrong_free
    OK(cudaMallocHost(&pinned, 4)), FAILS(InvalidValue, cudaFree(pinned));
    FAILS(HostMemoryAlreadyRegistered, cudaHostRegister(pinned, 4, 0));
    FAILS(HostMemoryNotRegistered, cudaHostUnregister(host));
    for (int i = 0; i < 3; i++) add<<<1, 2048>>>(x, 1);  // @block
    FAILS(InvalidConfiguration, cudaGetLastError());
    void *arguments[] = {&x, host};
    FAILS(CooperativeLaunchTooLarge, cudaLaunchCooperativeKernel(add, 1 << 20, 1, arguments));
    FAILS(InvalidDeviceFunction, cudaLaunchKernel(twice, 1, 1, arguments));
    FAILS(InvalidDevice, cudaSetDevice(1));
    OK(cudaFree(x));  // @free
    FAILS(InvalidValue, cudaFree(x));  // @double

    OK(cudaStreamCreate(&s)), OK(cudaStreamCreate(&side)), OK(cudaEventCreate(&event));
    FAILS(InvalidResourceHandle, cudaEventElapsedTime(&ms, event, event));
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
    FAILS(StreamCaptureUnsupported, cudaStreamSynchronize(s));
    FAILS(StreamCaptureInvalidated, cudaStreamEndCapture(s, &graph));
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
    OK(cudaEventRecord(event, s)), OK(cudaStreamWaitEvent(side, event)), OK(cudaMemsetAsync(large, 0, 4, side));
    FAILS(StreamCaptureUnjoined, cudaStreamEndCapture(s, &graph));
    OK(cudaStreamDestroy(s));
    FAILS(InvalidResourceHandle, cudaStreamSynchronize(s));  // @destroyed
    OK(cudaDeviceSynchronize());
}

static void fault() {
    int *x = zeros(4), n;
    add<<<1, 5>>>(x, 1);  // @launch
    OK(cudaGetLastError());
    FAILS(IllegalAddress, cudaDeviceSynchronize());
    FAILS(IllegalAddress, cudaGetLastError()), FAILS(IllegalAddress, cudaFree(x));
    OK(cudaGetDeviceCount(&n));
    OK(cudaDeviceReset()), OK(cudaGetLastError()), work(nullptr);
}

static void assertion() {
    insist<<<1, 4>>>(3);
    FAILS(Assert, cudaDeviceSynchronize());
}

static void unsupported() {
    cudaArray_t array;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    CHECK(format.x == 32 && format.f == cudaChannelFormatKindFloat);
    FAILS(NotSupported, cudaMallocArray(&array, &format, 4));  // @array
    FAILS(NotSupported, cudaMallocArray(&array, &format, 8));
    cudaGetLastError();
    sample<<<1, 1>>>(0, nullptr);
    FAILS(NotSupported, cudaGetLastError()), work(nullptr);
}

static void dereference() { printf("%d\n", *(volatile int *)zeros(1)); }  // @crash

static void host_free() { free(zeros(1)); }

static void after_free() {
    int *x;
    OK(cudaMallocManaged(&x, 4)), OK(cudaFree(x));
    printf("%d\n", *(volatile int *)x);
}

static void *announce(void *flag) {
    while (!((volatile int *)flag)[1]) usleep(1000);
    printf("spinning\n"), fflush(stdout);
    const char *end = getenv("END");
    if (!strcmp(end, "killed")) raise(SIGKILL);
    if (!strcmp(end, "exits")) exit(7);
    return nullptr;
}

static void endless() {
    int *flag;
    pthread_t watcher;
    OK(cudaMallocManaged(&flag, 8)), flag[0] = flag[1] = 0;
    if (!strcmp(getenv("END"), "handler")) signal(SIGINT, [](int) { cudaDeviceReset(), exit(8); });
    if (!strcmp(getenv("END"), "ignores")) signal(SIGINT, SIG_IGN);
    pthread_create(&watcher, nullptr, announce, flag);
    spin<<<1, 1>>>(flag);
}

int main(int, char **argv) {
#define CASE(name) if (!strcmp(argv[1], #name)) return name(), 0;
    CASE(devices) CASE(copies) CASE(symbols) CASE(host_memory) CASE(launches) CASE(streams)
    CASE(graphs) CASE(threads) CASE(forks) CASE(prints) CASE(refusals) CASE(fault) CASE(assertion)
    CASE(unsupported) CASE(dereference) CASE(host_free) CASE(after_free)
    CASE(endless) CASE(late_fork)
    return 2;
}
