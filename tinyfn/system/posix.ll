; What compiled code needs of Linux and macOS: threads, a clock, and a *gate*, which is a mutex and a condition variable.
; windows.ll defines the same functions.

%Gate = type { [16 x i64], [16 x i64] }  ; No system's pthread_mutex_t or pthread_cond_t is larger.

declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
declare ptr @pthread_self()
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)

; Starts a thread that calls `function(argument)`. Returns its handle, or null if none could be started.
define internal ptr @system.start(ptr %function, ptr %argument, i64 %stack.bytes) {
  %attributes = alloca [16 x i64]
  %place = alloca ptr
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 %stack.bytes)
  %status = call i32 @pthread_create(ptr %place, ptr %attributes, ptr %function, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %thread = load ptr, ptr %place
  %started = icmp eq i32 %status, 0
  %result = select i1 %started, ptr %thread, ptr null
  ret ptr %result
}

define internal void @system.join(ptr %thread) {
  call i32 @pthread_join(ptr %thread, ptr null)
  ret void
}

; Tells the calling thread from every other.
define internal ptr @system.thread() {
  %thread = call ptr @pthread_self()
  ret ptr %thread
}

define internal void @system.yield() {
  call i32 @sched_yield()
  ret void
}

; Prepares a gate that is all zeros.
define internal void @system.prepare(ptr %gate) {
  %condition = getelementptr %Gate, ptr %gate, i64 0, i32 1
  call i32 @pthread_mutex_init(ptr %gate, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

define internal void @system.lock(ptr %gate) {
  call i32 @pthread_mutex_lock(ptr %gate)
  ret void
}

define internal void @system.unlock(ptr %gate) {
  call i32 @pthread_mutex_unlock(ptr %gate)
  ret void
}

; Sleeps at a gate that the caller has locked. Meanwhile the gate is unlocked.
define internal void @system.sleep(ptr %gate) {
  %condition = getelementptr %Gate, ptr %gate, i64 0, i32 1
  call i32 @pthread_cond_wait(ptr %condition, ptr %gate)
  ret void
}

define internal void @system.wake_all(ptr %gate) {
  %condition = getelementptr %Gate, ptr %gate, i64 0, i32 1
  call i32 @pthread_cond_broadcast(ptr %condition)
  ret void
}

; In nanoseconds, on the clock that `now` reads in Python.
define internal i64 @system.now() {
  %time = alloca { i64, i64 }
  call i32 @clock_gettime(i32 $clock, ptr %time)
  %both = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %both, 0
  %rest = extractvalue { i64, i64 } %both, 1
  %scaled = mul i64 %seconds, 1000000000
  %now = add i64 %scaled, %rest
  ret i64 %now
}
