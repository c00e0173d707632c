; The function that XLA calls, in front of the handler in xla_ffi.py. It does two things that Python
; cannot. It keeps XLA's threads out of an interpreter that is exiting. And it fails the call if a
; signal handler raises before the Python code has begun, which ctypes would only print.

@handler = internal global ptr null
@inside = internal global i64 0
@interrupted = internal constant [40 x i8] c"the call into atlasasm was interrupted.\00"
@exiting = internal constant [19 x i8] c"Python is exiting.\00"

; Sets the handler, or null to close the gate. Returns the number of calls that are under way.
define i64 @atlas_xla_route(ptr %handler) nounwind {
  store atomic ptr %handler, ptr @handler seq_cst, align 8
  %count = load atomic i64, ptr @inside seq_cst, align 8
  ret i64 %count
}

define ptr @atlas_xla_call(ptr %frame) nounwind {
  %answer = alloca i64
  %arguments = alloca {i64, ptr, ptr, i32}
  store i64 -1, ptr %answer
  atomicrmw add ptr @inside, i64 1 seq_cst
  %handler = load atomic ptr, ptr @handler seq_cst, align 8
  %closed = icmp eq ptr %handler, null
  br i1 %closed, label %leave, label %call
call:
  call void %handler(ptr %frame, ptr %answer)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i64 1 seq_cst
  %error = load i64, ptr %answer
  %unanswered = icmp eq i64 %error, -1
  br i1 %unanswered, label %cancel, label %done
done:
  %result = inttoptr i64 %error to ptr
  ret ptr %result
cancel:
  ; frame->api->XLA_FFI_Error_Create(&{sizeof, null, message, CANCELLED})
  %message = select i1 %closed, ptr @exiting, ptr @interrupted
  %filled = insertvalue {i64, ptr, ptr, i32} {i64 28, ptr null, ptr null, i32 1}, ptr %message, 2
  store {i64, ptr, ptr, i32} %filled, ptr %arguments
  %api.at = getelementptr i8, ptr %frame, i64 16
  %api = load ptr, ptr %api.at
  %create.at = getelementptr i8, ptr %api, i64 48
  %create = load ptr, ptr %create.at
  %cancelled = call ptr %create(ptr %arguments)
  ret ptr %cancelled
}
