/* The C interface of a task library: a shared library that workers load, and whose functions they
 * call on regroup's buffers. It needs no other header of regroup's, and links nothing of it.
 *
 * A worker makes one call at a time into a library, not always on one thread. On the cuda backend
 * the device's primary context is current, so the runtime API and libraries such as cuBLAS work. */

#ifndef REGROUP_TASK_H
#define REGROUP_TASK_H

/* NOLINTBEGIN(modernize-*): this is C */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions only append fields, and a worker loads a library of any version up to its own. */
#define REGROUP_TASK_VERSION 1

/* As regroup::dtype. */
enum { /* NOLINT(performance-enum-size) */
       REGROUP_I8,
       REGROUP_U8,
       REGROUP_I32,
       REGROUP_U32,
       REGROUP_I64,
       REGROUP_U64,
       REGROUP_F16,
       REGROUP_BF16,
       REGROUP_F32,
       REGROUP_F64,
       REGROUP_F8E4M3,
       REGROUP_F8E5M2
};

typedef struct regroup_buffer {
  /* In the device's memory. It is the same in each worker process of the buffer's rank. */
  void* data;
  uint64_t count;
  uint32_t type;
} regroup_buffer;

typedef struct regroup_call regroup_call;

/* Valid until the function that was given it returns. */
struct regroup_call {
  /* What set_up made in this worker. */
  void* state;
  /* The cudaStream_t to queue all work on, without waiting for it. The task is done when the stream
   * has got that far. NULL on the host backend, where it is done when it returns. */
  void* stream;
  /* The team's ncclComm_t, for a task that was sent to each rank on the nccl engine. Else NULL. */
  void* communicator;
  int32_t rank;
  /* Its place among the ranks that run this task, which is its rank in the communicator. */
  int32_t member;
  int32_t members;
  /* The GPU's ordinal, or -1 on the host backend. */
  int32_t device;
  /* The arguments that are buffers, in order. */
  const regroup_buffer* buffers;
  size_t buffer_count;
  /* The others, laid out as the fields of a struct are, and aligned to 16 bytes. */
  const void* arguments;
  size_t argument_bytes;

  /* Appends bytes to the reply, up to 1 MiB for each rank and request. */
  void (*reply)(const regroup_call* call, const void* data, size_t bytes);
  /* Gives the cause of an error, and returns 1. */
  int (*fail)(const regroup_call* call, const char* cause);
  /* The communicator is non-blocking. After an NCCL call or group, give its result to this before
   * using the stream or the communicator again. Returns 0 once the work is on the stream. */
  int (*await_nccl)(const regroup_call* call, int result);
};

typedef struct regroup_task {
  /* Printable ASCII with no spaces. */
  const char* name;
  /* Returns 0, or else fails the request. So does a C++ exception. */
  int (*run)(const regroup_call* call);
} regroup_task;

typedef struct regroup_library {
  /* REGROUP_TASK_VERSION. */
  uint32_t version;
  const regroup_task* tasks;
  size_t task_count;
  /* May be NULL. Runs once in each worker, spares included, before any task. It gets no stream,
   * its arguments are the bytes that load_library was given, and it must finish its work on the GPU
   * before it returns 0. */
  int (*set_up)(const regroup_call* call, void** state);
  /* May be NULL. Runs when the last handle to the library is gone. A worker that dies, or that ends
   * with its world, does not run it. */
  void (*tear_down)(void* state);
} regroup_library;

/* The function that a library must define. What it returns must outlive the call. */
__attribute__((visibility("default"))) const regroup_library* regroup_tasks(void);

/* Declarations are optional. <regroup/task.hpp> makes them, and all the rest, from C++ functions.
 */
#define REGROUP_DECLARATIONS_VERSION 1

enum { /* NOLINT(performance-enum-size) */
       REGROUP_VALUE,
       /* A buffer that the task only reads. */
       REGROUP_READS,
       /* A buffer that must be given with writes or updates. */
       REGROUP_WRITES
};

/* As a type: a buffer of any elements, or a value that is no element. */
#define REGROUP_ANY 255

typedef struct regroup_parameter {
  uint32_t kind;
  uint32_t type;
  /* Only a value of the type REGROUP_ANY needs these. The alignment is at most 16. */
  uint32_t bytes;
  uint32_t alignment;
} regroup_parameter;

typedef struct regroup_declaration {
  const char* name;
  /* A request whose arguments differ from these is refused on arrival. */
  const regroup_parameter* parameters;
  size_t parameter_count;
  /* If not 0, a sequence may capture the task in a CUDA graph, and then calls it again only when
   * its arguments have changed. So it must do nothing but queue work that depends on those alone.
   */
  uint32_t capturable;
} regroup_declaration;

typedef struct regroup_declarations {
  /* REGROUP_DECLARATIONS_VERSION. */
  uint32_t version;
  const regroup_declaration* tasks;
  size_t task_count;
} regroup_declarations;

__attribute__((visibility("default"))) const regroup_declarations* regroup_task_declarations(void);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
