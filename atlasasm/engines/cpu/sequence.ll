; A built-in function for Python: `run(arrays, scalars, first)` works through a table of rows from
; the row `first` on, and returns the number of the launch at which it stopped, or -1 at the end.
; Its `self` is a plan, in bytes, which `sequence.py` packs. It calls only Python's stable ABI.

; The size of an object header; the start and the end of the inputs and of the rows; the address
; of the `%State`; the clock; the positions of a worker's callback time and fault site; how long a
; launch runs before its callback; and `atlas_post` and `atlas_withdraw` of `helpers.ll`.
%Plan = type {i64, ptr, ptr, ptr, ptr, ptr, i64, i64, i64, i64, ptr, ptr}
; The row that is running; when it started; whether Python must end it; and a helper's mailbox, or
; null.
%State = type {i64, i64, i64, ptr}
; A function; its launch record; the worker records of the caller and of a helper, which is null if
; the caller runs it alone; and the least time that it has taken.
%Launch = type {ptr, ptr, ptr, ptr, i64}
; A word to set; a place in the arrays, or -1; and an offset in that array, or a place in the scalars.
%Input = type {ptr, i64, i64}
; A kind and three operands.
;   0: fill with zeros: a word that has the address, nothing, and a size
;   1: copy: an address, a word that has the source's address, and a size
;   2: launch: a `%Launch`
;   3: a launch that Python runs
;   4: canonicalise a NaN: a word, the bits of infinity, and those of the standard NaN
%Row = type {i64, ptr, ptr, i64}

@name = internal constant [4 x i8] c"run\00"
; A `PyMethodDef`, with the flag `METH_FASTCALL`.
@atlas_sequence = global {ptr, ptr, i32, ptr} {ptr @name, ptr @run, i32 128, ptr null}

define internal void @set_inputs(%Plan %plan, ptr %arrays, ptr %scalars) nounwind {
start:
  %header = extractvalue %Plan %plan, 0
  %inputs = extractvalue %Plan %plan, 1
  %end = extractvalue %Plan %plan, 2
  br label %next
next:
  %input.at = phi ptr [%inputs, %start], [%input.next, %write]
  %has_input = icmp ne ptr %input.at, %end
  br i1 %has_input, label %choose, label %done
choose:
  %input = load %Input, ptr %input.at
  %input.next = getelementptr %Input, ptr %input.at, i64 1
  %place = extractvalue %Input %input, 1
  %offset = extractvalue %Input %input, 2
  %is_scalar = icmp slt i64 %place, 0
  br i1 %is_scalar, label %scalar, label %array
scalar:
  %number = call ptr @PyList_GetItem(ptr %scalars, i64 %offset)
  %bits = call i64 @PyLong_AsUnsignedLongLongMask(ptr %number)
  br label %write
array:
  %object = call ptr @PyList_GetItem(ptr %arrays, i64 %place)
  %data.at = getelementptr i8, ptr %object, i64 %header
  %data = load i64, ptr %data.at
  %address = add i64 %data, %offset
  br label %write
write:
  %word = phi i64 [%bits, %scalar], [%address, %array]
  %word.at = extractvalue %Input %input, 0
  store i64 %word, ptr %word.at
  br label %next
done:
  ret void
}

define internal i64 @now(i32 %clock) nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i64, ptr %nanoseconds.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %nanoseconds
  ret i64 %now
}

; Whether it has ended with no fault and no callback.
define internal i1 @launch(%Plan %plan, ptr %launch.at, i64 %number) nounwind {
start:
  %state = extractvalue %Plan %plan, 5
  %clock.wide = extractvalue %Plan %plan, 6
  %clock = trunc i64 %clock.wide to i32
  %callback_time.word = extractvalue %Plan %plan, 7
  %site.word = extractvalue %Plan %plan, 8
  %alone = extractvalue %Plan %plan, 9
  %launch = load %Launch, ptr %launch.at
  %function = extractvalue %Launch %launch, 0
  %record = extractvalue %Launch %launch, 1
  %worker = extractvalue %Launch %launch, 2
  %other = extractvalue %Launch %launch, 3

  %started = call i64 @now(i32 %clock)
  store i64 %number, ptr %state
  %started.at = getelementptr %State, ptr %state, i64 0, i32 1
  store i64 %started, ptr %started.at
  %unfinished.at = getelementptr %State, ptr %state, i64 0, i32 2
  %callback_time = add i64 %started, %alone
  %callback_time.at = getelementptr i64, ptr %worker, i64 %callback_time.word
  store i64 %callback_time, ptr %callback_time.at
  store i64 0, ptr %record  ; the next block
  %mailbox.at = getelementptr %State, ptr %state, i64 0, i32 3
  %mailbox = load ptr, ptr %mailbox.at
  %has_helper = icmp ne ptr %mailbox, null
  %wants_helper = icmp ne ptr %other, null
  %is_shared = and i1 %has_helper, %wants_helper
  br i1 %is_shared, label %together, label %by_itself

by_itself:
  call void %function(ptr %record, ptr %worker)
  %ended = call i64 @now(i32 %clock)
  %taken = sub i64 %ended, %started
  %least = extractvalue %Launch %launch, 4
  %lesser = call i64 @llvm.umin.i64(i64 %taken, i64 %least)
  %least.at = getelementptr %Launch, ptr %launch.at, i64 0, i32 4
  store i64 %lesser, ptr %least.at
  br label %done

together:
  %post = extractvalue %Plan %plan, 10
  %withdraw = extractvalue %Plan %plan, 11
  call void %post(ptr %mailbox, ptr %function, ptr %record, ptr %other)
  call void %function(ptr %record, ptr %worker)
  %is_withdrawn = call i32 %withdraw(ptr %mailbox, i32 %clock, i64 %alone)
  %is_busy = icmp eq i32 %is_withdrawn, 0
  br i1 %is_busy, label %busy, label %joined
busy:
  store i64 1, ptr %unfinished.at
  br label %done
joined:
  %other.site.at = getelementptr i64, ptr %other, i64 %site.word
  %other.site = load i64, ptr %other.site.at
  br label %done

done:
  %others = phi i64 [0, %by_itself], [0, %busy], [%other.site, %joined]
  %site.at = getelementptr i64, ptr %worker, i64 %site.word
  %site = load i64, ptr %site.at
  %unfinished = load i64, ptr %unfinished.at
  %sites = or i64 %site, %others
  %any = or i64 %sites, %unfinished
  %is_done = icmp eq i64 %any, 0
  ret i1 %is_done
}

define internal i64 @run_rows(%Plan %plan, i64 %first) nounwind {
start:
  %rows = extractvalue %Plan %plan, 3
  %end = extractvalue %Plan %plan, 4
  br label %next
next:
  %number = phi i64 [%first, %start], [%number.next, %advance]
  %row.at = getelementptr %Row, ptr %rows, i64 %number
  %has_row = icmp ne ptr %row.at, %end
  br i1 %has_row, label %choose, label %done
choose:
  %row = load %Row, ptr %row.at
  %kind = extractvalue %Row %row, 0
  %left = extractvalue %Row %row, 1
  %right = extractvalue %Row %row, 2
  %size = extractvalue %Row %row, 3
  switch i64 %kind, label %done [i64 0, label %fill i64 1, label %copy i64 2, label %call
                                  i64 4, label %canonicalise]
fill:
  %target = load ptr, ptr %left
  call ptr @memset(ptr %target, i32 0, i64 %size)
  br label %advance
copy:
  %source = load ptr, ptr %right
  call ptr @memcpy(ptr %left, ptr %source, i64 %size)
  br label %advance
canonicalise:
  %bits = load i64, ptr %left
  %below = sub i64 %size, 1
  %unsigned = or i64 %size, %below
  %magnitude = and i64 %bits, %unsigned
  %infinity = ptrtoint ptr %right to i64
  %is_nan = icmp ugt i64 %magnitude, %infinity
  %canonical = select i1 %is_nan, i64 %size, i64 %bits
  store i64 %canonical, ptr %left
  br label %advance
call:
  %is_done = call i1 @launch(%Plan %plan, ptr %left, i64 %number)
  br i1 %is_done, label %advance, label %done
advance:
  %number.next = add i64 %number, 1
  br label %next
done:
  %stopped = phi i64 [-1, %next], [%number, %choose], [%number, %call]
  ret i64 %stopped
}

define internal ptr @run(ptr %self, ptr %arguments, i64 %count) nounwind {
  %plan.at = call ptr @PyBytes_AsString(ptr %self)
  %plan = load %Plan, ptr %plan.at
  %first.at = getelementptr ptr, ptr %arguments, i64 2
  %first.number = load ptr, ptr %first.at
  %first = call i64 @PyLong_AsUnsignedLongLongMask(ptr %first.number)
  %is_start = icmp eq i64 %first, 0
  br i1 %is_start, label %begin, label %work
begin:
  %arrays = load ptr, ptr %arguments
  %scalars.at = getelementptr ptr, ptr %arguments, i64 1
  %scalars = load ptr, ptr %scalars.at
  call void @set_inputs(%Plan %plan, ptr %arrays, ptr %scalars)
  br label %work
work:
  %thread = call ptr @PyEval_SaveThread()
  %stopped = call i64 @run_rows(%Plan %plan, i64 %first)
  call void @PyEval_RestoreThread(ptr %thread)
  %result = call ptr @PyLong_FromLongLong(i64 %stopped)
  ret ptr %result
}

declare i32 @clock_gettime(i32, ptr)
declare i64 @llvm.umin.i64(i64, i64)
declare ptr @memcpy(ptr, ptr, i64)
declare ptr @memset(ptr, i32, i64)
declare ptr @PyBytes_AsString(ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare ptr @PyList_GetItem(ptr, i64)
declare i64 @PyLong_AsUnsignedLongLongMask(ptr)
declare ptr @PyLong_FromLongLong(i64)
