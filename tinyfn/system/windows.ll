; What compiled code needs of Windows. posix.ll says what each function is for.

%Gate = type { ptr, ptr }  ; An SRWLOCK and a CONDITION_VARIABLE.

declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @WaitForSingleObject(ptr, i32)
declare i32 @CloseHandle(ptr)
declare i32 @GetCurrentThreadId()
declare i32 @SwitchToThread()
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)

; The flag is STACK_SIZE_PARAM_IS_A_RESERVATION.
define internal ptr @system.start(ptr %function, ptr %argument, i64 %stack.bytes) {
  %thread = call ptr @CreateThread(ptr null, i64 %stack.bytes, ptr %function, ptr %argument, i32 65536, ptr null)
  ret ptr %thread
}

; As a time to wait, -1 is INFINITE.
define internal void @system.join(ptr %thread) {
  call i32 @WaitForSingleObject(ptr %thread, i32 -1)
  call i32 @CloseHandle(ptr %thread)
  ret void
}

define internal ptr @system.thread() {
  %number = call i32 @GetCurrentThreadId()
  %thread = inttoptr i32 %number to ptr
  ret ptr %thread
}

define internal void @system.yield() {
  call i32 @SwitchToThread()
  ret void
}

; Both parts of a gate start as zeros.
define internal void @system.prepare(ptr %gate) {
  ret void
}

define internal void @system.lock(ptr %gate) {
  call void @AcquireSRWLockExclusive(ptr %gate)
  ret void
}

define internal void @system.unlock(ptr %gate) {
  call void @ReleaseSRWLockExclusive(ptr %gate)
  ret void
}

define internal void @system.sleep(ptr %gate) {
  %condition = getelementptr %Gate, ptr %gate, i64 0, i32 1
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %gate, i32 -1, i32 0)
  ret void
}

define internal void @system.wake_all(ptr %gate) {
  %condition = getelementptr %Gate, ptr %gate, i64 0, i32 1
  call void @WakeAllConditionVariable(ptr %condition)
  ret void
}

; Whole seconds are scaled apart from the rest, since the product of the count and a billion would overflow.
define internal i64 @system.now() {
  %place = alloca i64
  call i32 @QueryPerformanceFrequency(ptr %place)
  %frequency = load i64, ptr %place
  call i32 @QueryPerformanceCounter(ptr %place)
  %count = load i64, ptr %place
  %seconds = udiv i64 %count, %frequency
  %ticks = urem i64 %count, %frequency
  %whole = mul i64 %seconds, 1000000000
  %scaled = mul i64 %ticks, 1000000000
  %rest = udiv i64 %scaled, %frequency
  %now = add i64 %whole, %rest
  ret i64 %now
}
