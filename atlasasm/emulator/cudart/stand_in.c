/* The stand-in for libcudart. It sends each call to atlas-cuda, and then obeys commands, such as
 * "read this memory", until one ends the call. channel.py is the other end.
 *
 * library.py writes the two included files: the numbers of calls and commands, and a function for
 * each symbol that is not defined here.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "numbers.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef uint64_t word;
typedef struct { unsigned x, y, z; } dim3;
typedef struct { word kind, a, b, c, d; } Command;
typedef struct { const void *function; uint16_t *sizes; size_t count; } Signature;
typedef struct Registration {
    struct Registration *next;
    int call, size, is_sent;
    word words[8]; /* the first is the fat binary's handle */
} Registration;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held for a whole call */
static int channel = -1;
static int sticky_error;
static int has_context; /* the child of a fork inherits this, and then cannot use the GPU */
static __thread int last_error, is_in_call;
static __thread uint32_t thread_number;
static uint32_t thread_count;
static Signature signatures[256]; /* a cache, so that a launch can bring its arguments along */
static char message[1 << 16];

/* They are sent at the first call, so a process that makes none never connects, and the child of
 * a fork can send them again. */
static Registration *registrations, **registrations_end = &registrations;
static int has_unsent, has_unloaded;
/* Not `lock`, so that one thread can exit while another waits for a kernel. */
static pthread_mutex_t registrations_lock = PTHREAD_MUTEX_INITIALIZER;

static void fail(const char *why) {
    fprintf(stderr, "atlas-cuda: %s: %s\n", program_invocation_short_name, why);
    fflush(NULL);
    _exit(1);
}

static void lost(void) { fail("the emulated GPU is gone, since atlas-cuda has ended"); }

static void *allocated(void *memory) {
    if (!memory) fail("out of memory");
    return memory;
}

/* The channel */

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Sends or receives rows of bytes, and gives how many it could. The kernel does the copying, so a
 * bad address cannot crash. */
static size_t transfer(int sends, char *start, size_t width, size_t rows, size_t pitch) {
    size_t done = 0;
    while (done < width * rows) {
        struct iovec pieces[128];
        struct msghdr header = {.msg_iov = pieces};
        size_t row = done / width, skipped = done % width;
        for (; row < rows && header.msg_iovlen < COUNT(pieces); row++, skipped = 0) {
            struct iovec piece = {start + row * pitch + skipped, width - skipped};
            pieces[header.msg_iovlen++] = piece;
        }
        ssize_t n = sends ? sendmsg(channel, &header, MSG_NOSIGNAL) : recvmsg(channel, &header, 0);
        if (n > 0) done += n;
        else if (n < 0 && errno == EFAULT) break;
        else if (n == 0 || errno != EINTR) lost();
    }
    return done;
}

static void send_bytes(const void *bytes, size_t size) { transfer(1, (char *)bytes, size, 1, 0); }
static void send_word(word value) { send_bytes(&value, sizeof value); }
static void receive_bytes(void *bytes, size_t size) { transfer(0, bytes, size, 1, 0); }

static void send_counted(const void *bytes, size_t size) {
    send_word(size);
    send_bytes(bytes, size);
}

/* It spins as `Poller.wait` does. */
static Command receive_command(void) {
    static int64_t spins_from;
    Command command;
    ssize_t n = 0;
    int64_t start = now(), time = start;
    while (spins_from <= time && time < start + SPIN_NANOSECONDS) {
        if ((n = recv(channel, &command, sizeof command, MSG_DONTWAIT)) >= 0) break;
        int64_t before = time;
        sched_yield();
        time = now();
        if (time - before > SLOW_TURN_NANOSECONDS) spins_from = time + NO_SPIN_NANOSECONDS;
    }
    if (n < 0) n = 0;
    receive_bytes((char *)&command + n, sizeof command - n);
    return command;
}

/* The commands */

/* After a bad address it still moves as many bytes, so that both ends stay in step. */
static void copy_rows(int sends, Command c) {
    size_t left = c.b * c.c - transfer(sends, (char *)c.a, c.b, c.c, c.d);
    word is_whole = !left;
    if (left) memset(message, 0, sizeof message);
    while (left) left -= transfer(sends, message, MIN(left, sizeof message), 1, 0);
    send_word(is_whole);
}

/* Maps the file that follows: exactly at `address` unless that is null. Gives null if it cannot. */
static void *map_file(void *address, size_t size) {
    union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof(int))]; } control;
    struct iovec piece = {message, 1};
    struct msghdr header = {.msg_iov = &piece, .msg_iovlen = 1, .msg_control = &control,
                            .msg_controllen = sizeof control};
    ssize_t n;
    while ((n = recvmsg(channel, &header, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR) {}
    if (n <= 0) lost();
    if (!CMSG_FIRSTHDR(&header)) return NULL;
    int file;
    memcpy(&file, CMSG_DATA(&control.header), sizeof file);
    void *mapped = mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (mapped == MAP_FAILED) return NULL;
    if (!address || mapped == address) return mapped;
    munmap(mapped, size);
    return NULL;
}

static Signature *signature_slot(const void *function) {
    return &signatures[(word)function * UINT64_C(0x9E3779B97F4A7C15) >> 56];
}

static size_t gather_arguments(char *to, const Signature *signature, void *const *arguments) {
    size_t size = 0;
    for (size_t i = 0; i < signature->count; size += signature->sizes[i++])
        memcpy(to + size, arguments[i], signature->sizes[i]);
    return size;
}

static void learn_signature(const void *function, size_t count, void *const *arguments) {
    Signature *slot = signature_slot(function);
    free(slot->sizes);
    *slot = (Signature){function, allocated(calloc(count + 1, sizeof *slot->sizes)), count};
    receive_bytes(slot->sizes, count * sizeof *slot->sizes);
    send_bytes(message, gather_arguments(message, slot, arguments));
}

static void send_backtrace(void) {
    struct { word size; void *frames[48]; } trace; /* sent as one, it wakes the runtime only once */
    trace.size = backtrace(trace.frames, COUNT(trace.frames)) * sizeof *trace.frames;
    send_bytes(&trace, sizeof trace.size + trace.size);
}

static void print(FILE *stream, size_t size) {
    for (size_t n; size; size -= n) {
        receive_bytes(message, n = MIN(size, sizeof message));
        fwrite(message, 1, n, stream);
    }
    fflush(stream);
    send_word(0);
}

/* Gives the command that ends the call. */
static Command obey(void) {
    for (;;) {
        Command c = receive_command();
        switch (c.kind) {
        case READ: copy_rows(1, c); break;
        case WRITE: copy_rows(0, c); break;
        case READ_STRING: send_counted((char *)c.a, strlen((char *)c.a)); break;
        case READ_ARGUMENTS: learn_signature((void *)c.a, c.b, (void **)c.c); break;
        case BACKTRACE: send_backtrace(); break;
        case MAP: send_word((word)map_file((void *)c.a, c.b)); break;
        case UNMAP: munmap((void *)c.a, c.b); break;
        case PRINT: print(c.a == STDOUT_FILENO ? stdout : stderr, c.b); break;
        default: return c;
        }
    }
}

/* Calls */

static Command exchange(int call, const void *words, size_t size, const void *function,
                        void *const *arguments) {
    struct { uint16_t call, size; uint32_t thread; } header;
    char *body = message + sizeof header;
    if (size) memcpy(body, words, size);
    if (function && arguments && signature_slot(function)->function == function)
        size += gather_arguments(body + size, signature_slot(function), arguments);
    if (!thread_number) thread_number = ++thread_count;
    header.call = call, header.size = size, header.thread = thread_number;
    memcpy(message, &header, sizeof header);
    send_bytes(message, sizeof header + size);
    return obey();
}

/* It sends the registers too, since x86 gives no address for one as high as a device pointer. */
static void on_crash(int number, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    word words[18] = {(word)info->si_addr};
#if defined(__x86_64__)
    words[1] = machine->gregs[REG_RIP];
    if (info->si_code == SI_KERNEL) memcpy(words + 2, machine->gregs, 16 * sizeof(word));
#elif defined(__aarch64__)
    words[1] = machine->pc;
#endif
    if (info->si_code > 0 && !is_in_call && !pthread_mutex_lock(&lock)) {
        if (channel >= 0) exchange(CALL_crashed, words, sizeof words, NULL, NULL);
        pthread_mutex_unlock(&lock);
    }
    raise(number); /* the default action is back */
}

static void after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    pthread_mutex_init(&registrations_lock, NULL);
    if (channel >= 0) close(channel);
    channel = -1, sticky_error = last_error = 0, has_unsent = has_unloaded = 1;
    for (Registration *r = registrations; r; r = r->next) r->is_sent = 0;
}

static Dl_info library; /* the socket lies beside it, and its name ends in CUDA's major version */

/* Outside `lock`: these take the loader's lock, which a library's constructors hold. */
static void prepare(void) {
    void *frame;
    backtrace(&frame, 1);
    dladdr((void *)prepare, &library);
    pthread_atfork(NULL, NULL, after_fork);
}

static void open_channel(void) {
    const char *path = library.dli_fname;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int folder_length = strrchr(path, '/') - path, room = SOCKET_BUFFER_BYTES;
    snprintf(address.sun_path, sizeof address.sun_path, "%.*s/" SOCKET_NAME, folder_length, path);
    if ((channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0) fail(strerror(errno));
    setsockopt(channel, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    while (connect(channel, (struct sockaddr *)&address, sizeof address))
        if (errno != EINTR) lost();
    int words[] = {atoi(strrchr(path, '.') + 1), has_context};
    exchange(CALL_connected, words, sizeof words, NULL, NULL);

    struct sigaction old, ours = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_RESETHAND};
    if (!sigaction(SIGSEGV, NULL, &old) && old.sa_handler == SIG_DFL)
        sigaction(SIGSEGV, &ours, NULL);
}

static void enter(pthread_mutex_t *mutex) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    is_in_call = 1;
    pthread_mutex_lock(mutex);
}

static void leave(pthread_mutex_t *mutex) {
    pthread_mutex_unlock(mutex);
    is_in_call = 0;
}

static void send_registrations(void) {
    pthread_mutex_lock(&registrations_lock);
    for (Registration *r = registrations; has_unsent && r; r->is_sent = 1, r = r->next)
        if (!r->is_sent) exchange(r->call, r->words, r->size, NULL, NULL);
    for (size_t i = 0; has_unloaded && i < COUNT(signatures); i++) signatures[i].function = NULL;
    has_unsent = has_unloaded = 0;
    pthread_mutex_unlock(&registrations_lock);
}

/* `function` and `arguments` are those of a launch, or null. */
static int forward(int call, const void *words, size_t size, word function, word arguments) {
    if (is_in_call) return last_error = NOT_PERMITTED; /* from a signal handler */
    int old_errno = errno;
    enter(&lock);
    if (channel < 0) open_channel();
    send_registrations();
    Command c = exchange(call, words, size, (void *)function, (void **)arguments);
    while (c.kind == CALL_BACK) { /* unlocked, since it may wait for a thread that makes calls */
        leave(&lock);
        ((void (*)(word, word, word))c.a)(c.b, c.c, c.d);
        enter(&lock);
        c = exchange(CALL_resume, NULL, 0, NULL, NULL);
    }
    has_context |= c.c;
    if (c.a) last_error = c.a;
    else if (sticky_error && !c.b) last_error = 0; /* the device was reset */
    __atomic_store_n(&sticky_error, c.b, __ATOMIC_RELAXED);
    leave(&lock);
    errno = old_errno;
    return c.a;
}

/* Gives the first word, which thereby serves as the handle of a fat binary. */
static word defer(int call, const void *words, size_t size) {
    Registration *r = allocated(calloc(1, sizeof *r));
    r->call = call, r->size = size;
    memcpy(r->words, words, size);
    enter(&registrations_lock);
    *registrations_end = r, registrations_end = &r->next, has_unsent = 1;
    leave(&registrations_lock);
    return *(const word *)words;
}

/* The calls that need no answer, or give something other than an error code */

/* What was sent stays registered, so static destructors can still launch kernels. */
void __cudaUnregisterFatBinary(word handle) {
    if (is_in_call) return; /* a signal handler has called exit */
    enter(&registrations_lock);
    for (registrations_end = &registrations; *registrations_end;) {
        Registration *r = *registrations_end;
        if (r->words[0] == handle) *registrations_end = r->next, free(r);
        else registrations_end = &r->next;
    }
    has_unloaded = 1;
    leave(&registrations_lock);
}

void __cudaRegisterFatBinaryEnd(void) {}

char __cudaInitModule(word handle) {
    if (forward(CALL_initialise_module, &handle, sizeof handle, 0, 0))
        fail("its __managed__ variables cannot be set up");
    return 1;
}

int __cudaGetKernel(const void **kernel, const void *function) {
    *kernel = function;
    return 0;
}

/* A stack, since the arguments of one launch may make another. */
static __thread struct Configuration { dim3 grid, block; size_t shared; void *stream; } pushed[16];
static __thread unsigned pushed_count;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    pushed[pushed_count++ % COUNT(pushed)] = (struct Configuration){grid, block, shared, stream};
    return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    if (!pushed_count) return last_error = MISSING_CONFIGURATION;
    struct Configuration c = pushed[--pushed_count % COUNT(pushed)];
    *grid = c.grid, *block = c.block, *shared = c.shared, *stream = c.stream;
    return 0;
}

int cudaPeekAtLastError(void) {
    int sticky = __atomic_load_n(&sticky_error, __ATOMIC_RELAXED);
    return sticky ? sticky : last_error;
}

int cudaGetLastError(void) {
    int error = cudaPeekAtLastError();
    last_error = 0;
    return error;
}

static const char *error_text(int code, int column) {
    static const struct { int code; const char *texts[2]; } errors[] = {ERRORS};
    for (size_t i = 0; i < COUNT(errors); i++)
        if (errors[i].code == code) return errors[i].texts[column];
    return "unrecognized error code";
}

const char *cudaGetErrorName(int code) { return error_text(code, 0); }
const char *cudaGetErrorString(int code) { return error_text(code, 1); }

struct ChannelFormat { int x, y, z, w, kind; };

struct ChannelFormat cudaCreateChannelDesc(int x, int y, int z, int w, int kind) {
    return (struct ChannelFormat){x, y, z, w, kind};
}

#include "functions.h"
