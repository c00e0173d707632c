; An entry point that obeys a table of commands, among which are calls of kernels. Its blocks are
; runs of commands, which threads claim in order. `stages.py` describes the commands. The words of
; the launch and worker records are at the positions that `runtime/abi.py` fixes.

%Command = type {i64, i64, i64, i64, i64, i64, i64}

; An operand is the number of a value, and what to add to it. Each thread has the first
; two values for itself.
define internal i64 @atlas_operand(ptr %operand, ptr %values, ptr %own) nounwind {
  %number = load i64, ptr %operand
  %offset.at = getelementptr i64, ptr %operand, i64 1
  %offset = load i64, ptr %offset.at
  %is_own = icmp ult i64 %number, 2
  %table = select i1 %is_own, ptr %own, ptr %values
  %value.at = getelementptr i64, ptr %table, i64 %number
  %value = load i64, ptr %value.at
  %sum = add i64 %value, %offset
  ret i64 %sum
}

; A kernel looks at the clock only after much work, and one call may have less.
define internal void @atlas_call_back(ptr %launch, ptr %worker) nounwind {
  %time = alloca [2 x i64]
  %callback.at = getelementptr i64, ptr %worker, i64 3
  %callback = load ptr, ptr %callback.at
  %has_none = icmp eq ptr %callback, null
  br i1 %has_none, label %done, label %look
look:
  %clock.at = getelementptr i64, ptr %launch, i64 18
  %clock.word = load i64, ptr %clock.at
  %clock = trunc i64 %clock.word to i32
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i64, ptr %nanoseconds.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %nanoseconds
  %due.at = getelementptr i64, ptr %worker, i64 4
  %due = load i64, ptr %due.at
  %is_due = icmp uge i64 %now, %due
  br i1 %is_due, label %call, label %done
call:
  %delay = call i64 %callback()
  %next = add i64 %now, %delay
  store i64 %next, ptr %due.at
  br label %done
done:
  ret void
}

; Its arguments: the commands, where each run of them starts, a table of each thread's two own
; values, and then all the values.
define void @atlas_stages(ptr %launch, ptr %worker) nounwind {
  %commands.at = getelementptr i64, ptr %launch, i64 20
  %runs.at = getelementptr i64, ptr %launch, i64 21
  %threads.at = getelementptr i64, ptr %launch, i64 22
  %values = getelementptr i64, ptr %launch, i64 23
  %commands = load ptr, ptr %commands.at
  %runs = load ptr, ptr %runs.at
  %threads = load ptr, ptr %threads.at
  %next_run.at = getelementptr i64, ptr %launch, i64 0
  %last_run.at = getelementptr i64, ptr %launch, i64 8
  %run_count.at = getelementptr i64, ptr %launch, i64 16
  %number.at = getelementptr i64, ptr %worker, i64 2
  %site.at = getelementptr i64, ptr %worker, i64 5
  %run_count = load i64, ptr %run_count.at
  %number = load i64, ptr %number.at
  %thread = sub i64 %number, 1
  %own = getelementptr [2 x i64], ptr %threads, i64 %thread
  br label %claim
claim:
  %run = atomicrmw add ptr %next_run.at, i64 1 monotonic, align 8
  %has_run = icmp ult i64 %run, %run_count
  br i1 %has_run, label %start, label %done
start:
  %first.at = getelementptr i64, ptr %runs, i64 %run
  %end.at = getelementptr i64, ptr %first.at, i64 1
  %first = load i64, ptr %first.at
  %end = load i64, ptr %end.at
  br label %test
test:
  %place = phi i64 [%first, %start], [%following, %advance]
  %has_command = icmp ult i64 %place, %end
  br i1 %has_command, label %decode, label %claim
decode:
  %kind.at = getelementptr %Command, ptr %commands, i64 %place
  %target.at = getelementptr i64, ptr %kind.at, i64 1
  %source.at = getelementptr i64, ptr %kind.at, i64 3
  %from.at = getelementptr i64, ptr %kind.at, i64 5
  %to.at = getelementptr i64, ptr %kind.at, i64 6
  %kind = load i64, ptr %kind.at
  %target.word = call i64 @atlas_operand(ptr %target.at, ptr %values, ptr %own)
  %source.word = call i64 @atlas_operand(ptr %source.at, ptr %values, ptr %own)
  %target = inttoptr i64 %target.word to ptr
  %source = inttoptr i64 %source.word to ptr
  %from = load i64, ptr %from.at
  %to = load i64, ptr %to.at
  %size = sub i64 %to, %from
  %target.part = getelementptr i8, ptr %target, i64 %from
  %source.part = getelementptr i8, ptr %source, i64 %from
  switch i64 %kind, label %call [i64 0, label %set  i64 1, label %move  i64 2, label %zero]
set:
  store i64 %source.word, ptr %target
  br label %advance
move:
  call ptr @memmove(ptr %target.part, ptr %source.part, i64 %size)
  br label %advance
zero:
  call ptr @memset(ptr %target.part, i32 0, i64 %size)
  br label %advance
call:
  %next_block.at = getelementptr i64, ptr %target, i64 0
  %block_count.at = getelementptr i64, ptr %target, i64 16
  store i64 %from, ptr %next_block.at
  store i64 %to, ptr %block_count.at
  call void %source(ptr %target, ptr %worker)
  %site = load i64, ptr %site.at
  %has_stopped = icmp ne i64 %site, 0
  br i1 %has_stopped, label %stop, label %poll
poll:
  call void @atlas_call_back(ptr %launch, ptr %worker)
  %last_run = load atomic i64, ptr %last_run.at monotonic, align 8
  %is_wanted = icmp sle i64 %run, %last_run
  br i1 %is_wanted, label %advance, label %done
advance:
  %following = add i64 %place, 1
  br label %test
stop:
  ; The word before the thread's records tells which of them has stopped.
  %records = load i64, ptr %own
  %stopped.at = inttoptr i64 %records to ptr
  %record = sub i64 %target.word, %records
  store i64 %record, ptr %stopped.at
  store atomic i64 -1, ptr %last_run.at monotonic, align 8
  br label %done
done:
  ret void
}

declare i32 @clock_gettime(i32, ptr)
declare ptr @memmove(ptr, ptr, i64)
declare ptr @memset(ptr, i32, i64)
