// Stands in for libcuda, libnvrtc and libcublas, so that Redpoll's calls of them and its CUDA text run without a card.
// It shows that those agree with this reading of NVIDIA's documents, and nothing of a real driver.
//
// The image of a program is its source. Each stream is a thread, and the items of a group are coroutines.
#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <deque>
#include <dlfcn.h>
#include <fstream>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <ucontext.h>
#include <unistd.h>
#include <vector>

enum { SUCCESS = 0, INVALID = 1, NO_CONTEXT = 201, NOT_READY = 600 };
using Word = uint64_t;
struct Sides { unsigned x, y, z; };

struct Stream {
    std::mutex lock;
    std::condition_variable changed;
    std::deque<std::function<void()>> queue;
    size_t pushed = 0, done = 0;

    Stream() { std::thread([this] { for (;;) run_one(); }).detach(); }
    void run_one() {
        std::unique_lock held(lock);
        changed.wait(held, [&] { return !queue.empty(); });
        auto command = std::move(queue.front());
        queue.pop_front();
        held.unlock();
        command();
        held.lock();
        done++;
        changed.notify_all();
    }
    int push(std::function<void()> command) {
        std::lock_guard held(lock);
        queue.push_back(command);
        pushed++;
        changed.notify_all();
        return SUCCESS;
    }
};
struct Event { Stream* stream; size_t after; };
struct Module { void* library; std::string source; };
struct Function { void* library; void* code; size_t count; bool has_barriers; };

static thread_local void* current;
static ucontext_t scheduler, *running;
static std::function<void()>* item;
constexpr size_t MOST_ARGUMENTS = 128, STACK = 1 << 16;

template <size_t... AT> static void call(void* code, const Word* words, std::index_sequence<AT...>) {
    ((void (*)(decltype(Word(AT))...))code)(words[AT]...);
}

static void run(Function function, Sides groups, Sides shape, std::array<Word, MOST_ARGUMENTS> words) {
    auto variable = [&](const char* name) { return (Sides*)dlsym(function.library, name); };
    auto at = [](size_t number, Sides sides) {
        return Sides{unsigned(number % sides.x), unsigned(number / sides.x % sides.y), unsigned(number / sides.x / sides.y)};
    };
    Sides *group = variable("blockIdx"), *lane = variable("threadIdx");
    *variable("blockDim") = shape;
    *(void (**)())variable("__syncthreads") = [] { swapcontext(running, &scheduler); };
    size_t items = shape.x * shape.y * shape.z, left = 0;
    std::function<void()> body = [&] { call(function.code, words.data(), std::make_index_sequence<MOST_ARGUMENTS>()); left--; };
    std::vector<ucontext_t> contexts(function.has_barriers ? items : 0);
    std::vector<char> stacks(contexts.size() * STACK);
    item = &body;
    for (size_t number = 0; number < size_t(groups.x) * groups.y * groups.z; number++) {
        *group = at(number, groups);
        for (auto& context : contexts) {
            getcontext(&context);
            context.uc_stack = {&stacks[(&context - contexts.data()) * STACK], 0, STACK};
            context.uc_link = &scheduler;
            makecontext(&context, [] { (*item)(); }, 0);
        }
        for (left = items; left > 0;)
            for (size_t own = 0; own < items; own++) {
                *lane = at(own, shape);
                if (function.has_barriers) swapcontext(&scheduler, running = &contexts[own]); else body();
            }
    }
}

template <class T>
static int multiply(Stream** handle, int turns_a, int turns_b, int m, int n, int k, const T* alpha, const T* a, int lda, long long apart_a,
                    const T* b, int ldb, long long apart_b, const T* beta, T* c, int ldc, long long apart_c, int count) {
    if (lda < (turns_a ? k : m) || ldb < (turns_b ? n : k) || ldc < m) return 7;
    return (*handle)->push([=, alpha = *alpha, beta = *beta] {
        for (int own = 0; own < count; own++)
            for (int i = 0; i < m; i++)
                for (int j = 0; j < n; j++) {
                    T sum = 0, &result = c[own * apart_c + i + j * ldc];
                    for (int l = 0; l < k; l++)
                        sum += a[own * apart_a + (turns_a ? l + i * lda : i + l * lda)] * b[own * apart_b + (turns_b ? j + l * ldb : l + j * ldb)];
                    result = alpha * sum + (beta == 0 ? 0 : beta * result);
                }
    });
}

#define IN_CONTEXT if (!current) return NO_CONTEXT
extern "C" {
int cuInit(unsigned) { return SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = 1, SUCCESS; }
int cuDeviceGet(int* device, int position) { return *device = position, SUCCESS; }
int cuDeviceGetName(char* name, int, int) { return strcpy(name, "mock"), SUCCESS; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = 1 << 30, SUCCESS; }
// 8 is the shared memory of a group, and 75 the major version.
int cuDeviceGetAttribute(int* value, int name, int) { return *value = name == 8 ? 48 << 10 : name == 75 ? 9 : 0, SUCCESS; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &scheduler, SUCCESS; }
int cuCtxSetCurrent(void* context) { return current = context, SUCCESS; }
int cuStreamCreate(Stream** stream, unsigned) { IN_CONTEXT; return *stream = new Stream, SUCCESS; }
int cuStreamSynchronize(Stream* stream) {
    std::unique_lock held(stream->lock);
    return stream->changed.wait(held, [&, after = stream->pushed] { return stream->done >= after; }), SUCCESS;
}
int cuEventCreate(Event** event, unsigned) { IN_CONTEXT; return *event = new Event, SUCCESS; }
int cuEventRecord(Event* event, Stream* stream) { std::lock_guard held(stream->lock); return *event = {stream, stream->pushed}, SUCCESS; }
int cuEventQuery(Event* event) { std::lock_guard held(event->stream->lock); return event->stream->done >= event->after ? SUCCESS : NOT_READY; }
int cuEventDestroy_v2(Event* event) { return delete event, SUCCESS; }
int cuMemAlloc_v2(void** memory, size_t bytes) { IN_CONTEXT; return bytes ? (*memory = memset(malloc(bytes), 0x7f, bytes), SUCCESS) : INVALID; }
int cuMemFree_v2(void* memory) { IN_CONTEXT; return free(memory), SUCCESS; }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) { IN_CONTEXT; return stream->push([=] { memcpy(to, from, bytes); }); }
int cuMemcpyHtoDAsync_v2(void*, const void*, size_t, Stream*) __attribute__((alias("cuMemcpyDtoDAsync_v2")));
int cuMemcpyDtoHAsync_v2(void*, const void*, size_t, Stream*) __attribute__((alias("cuMemcpyDtoDAsync_v2")));

int cuModuleLoadData(Module** module, const char* source) {
    IN_CONTEXT;
    char path[] = FOLDER "/kernel-XXXXXX";
    close(mkstemp(path));
    std::ofstream(path) << source;
    std::string library = std::string(path) + ".so";
    if (system(("g++ -w -ffp-contract=off -fPIC -shared -include " FOLDER "/kernel.h -o " + library + " -x c++ " + path).c_str())) return INVALID;
    return *module = new Module{dlopen(library.c_str(), RTLD_NOW), source}, SUCCESS;
}
int cuModuleUnload(Module* module) { return dlclose(module->library), delete module, SUCCESS; }
int cuModuleGetFunction(Function** function, Module* module, const char* name) {
    std::string text = module->source.substr(module->source.find(name + std::string("(")));
    text.resize(text.find("\n}\n"));
    size_t count = 1 + std::count(text.begin(), text.begin() + text.find(')'), ',');
    return *function = new Function{module->library, dlsym(module->library, name), count, text.find("BARRIER") != text.npos}, SUCCESS;
}
int cuLaunchKernel(Function* function, unsigned x, unsigned y, unsigned z, unsigned wide, unsigned high, unsigned deep, unsigned, Stream* stream,
                   Word** arguments, void**) {
    IN_CONTEXT;
    if (!x || !y || !z || y > 65535 || z > 65535 || deep > 64 || wide * high * deep > 256 || function->count > MOST_ARGUMENTS) return INVALID;
    std::array<Word, MOST_ARGUMENTS> words{};
    std::transform(arguments, arguments + function->count, words.begin(), [](Word* word) { return *word; });
    return stream->push([=, function = *function] { run(function, {x, y, z}, {wide, high, deep}, words); });
}

int nvrtcCreateProgram(std::string** program, const char* source, const char*, int, void*, void*) { return *program = new std::string(source), SUCCESS; }
int nvrtcCompileProgram(std::string*, int, const char**) { return SUCCESS; }
int nvrtcGetCUBINSize(std::string* program, size_t* bytes) { return *bytes = program->size() + 1, SUCCESS; }
int nvrtcGetCUBIN(std::string* program, char* image) { return strcpy(image, program->c_str()), SUCCESS; }
int nvrtcDestroyProgram(std::string** program) { return delete *program, SUCCESS; }

int cublasCreate_v2(Stream*** handle) { IN_CONTEXT; return *handle = new Stream*, SUCCESS; }
int cublasSetStream_v2(Stream** handle, Stream* stream) { return *handle = stream, SUCCESS; }
#define PRODUCT(name, T)                                                                                                                   \
    int name(Stream** handle, int ta, int tb, int m, int n, int k, T* alpha, T* a, int lda, long long sa, T* b, int ldb, long long sb, T* beta, \
             T* c, int ldc, long long sc, int count) { return multiply<T>(handle, ta, tb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, count); }
PRODUCT(cublasSgemmStridedBatched, float)
PRODUCT(cublasDgemmStridedBatched, double)
}
