; The thread pool. runtime.py fills in the names after a dollar sign.
;
; A job is a function and a number of parts. Each thread has a share of the parts, the same one from job to
; job, so its data stays in its cache. A thread that has finished takes parts from the others, so a job never
; waits for a thread that is asleep, that could not be started, or that a fork left behind. A job is read only
; after one of its parts has been claimed: until that part is reported done, no other job can replace it.
;
; A job with more parts than threads is a long one. It polls before each part, and skips the parts that are left
; once its call has stopped, so the program has to poll after it too.

%Job = type { ptr, ptr, i64, ptr }  ; function, pointers, parts, call

@job = internal global %Job zeroinitializer, align 128
@unfinished = internal global i64 0, align 128
@shares = internal global [$threads x [16 x i64]] zeroinitializer, align 128  ; The next part, and the end << 32.
@busy = internal global i64 0, align 128
@started = internal global i64 0
@sleepers = internal global i64 0, align 128
@mutex = internal global [16 x i64] zeroinitializer, align 128
@wake = internal global [16 x i64] zeroinitializer, align 128
@attributes = internal global [16 x i64] zeroinitializer, align 128

declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; Forgets the workers. The next job starts new ones.
define void @tinyfn_reset() {
  call void @llvm.memset(ptr @shares, i8 0, i64 $share_bytes, i1 false)
  store i64 0, ptr @busy
  store i64 0, ptr @started
  store i64 0, ptr @sleepers
  call i32 @pthread_attr_init(ptr @attributes)
  call i32 @pthread_attr_setstacksize(ptr @attributes, i64 $stack_bytes)
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wake, ptr null)
  ret void
}

define internal i1 @has_parts(i64 %word) {
  %next = and i64 %word, 4294967295
  %end = lshr i64 %word, 32
  %any = icmp ult i64 %next, %end
  ret i1 %any
}

define internal void @run_part(ptr %function, ptr %pointers, i64 %part, i64 %parts, i64 %worker, ptr %call) {
entry:
  %long = icmp ugt i64 %parts, $threads
  br i1 %long, label %poll, label %run
poll:
  %stopped = call i1 @tinyfn_poll(ptr %call)
  br i1 %stopped, label %done, label %run
run:
  call void %function(ptr %pointers, i64 %part, i64 %worker, ptr %call)
  br label %done
done:
  ret void
}

; Runs parts until none is left: first from the worker's own share, then from each of the others.
define internal void @work(i64 %worker) {
entry:
  br label %visit
visit:
  %k = phi i64 [0, %entry], [%k.next, %leave]
  %sum = add i64 %worker, %k
  %owner = urem i64 %sum, $threads
  %share = getelementptr [16 x i64], ptr @shares, i64 %owner
  br label %look
look:
  %word = load atomic i64, ptr %share monotonic, align 8
  %any = call i1 @has_parts(i64 %word)
  br i1 %any, label %claim, label %leave
claim:
  %claimed = add i64 %word, 1
  %exchange = cmpxchg ptr %share, i64 %word, i64 %claimed acquire monotonic
  %won = extractvalue { i64, i1 } %exchange, 1
  br i1 %won, label %run, label %look
run:
  %job = load %Job, ptr @job
  %function = extractvalue %Job %job, 0
  %pointers = extractvalue %Job %job, 1
  %parts = extractvalue %Job %job, 2
  %call = extractvalue %Job %job, 3
  %part = and i64 %word, 4294967295
  call void @run_part(ptr %function, ptr %pointers, i64 %part, i64 %parts, i64 %worker, ptr %call)
  atomicrmw sub ptr @unfinished, i64 1 release
  br label %look
leave:
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, $threads
  br i1 %more, label %visit, label %done
done:
  ret void
}

; A worker watches its share for a while after each job, and then sleeps.
define internal ptr @worker(ptr %argument) {
entry:
  %worker = ptrtoint ptr %argument to i64
  %share = getelementptr [16 x i64], ptr @shares, i64 %worker
  br label %watch
watch:
  %spins = phi i64 [0, %entry], [%spins.next, %idle], [0, %work], [0, %woken]
  %word = load atomic i64, ptr %share monotonic, align 8
  %any = call i1 @has_parts(i64 %word)
  br i1 %any, label %work, label %idle
work:
  call void @work(i64 %worker)
  br label %watch
idle:
  $pause
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins.next, $spins
  br i1 %patient, label %watch, label %tired
tired:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %last = load atomic i64, ptr %share seq_cst, align 8
  %late = call i1 @has_parts(i64 %last)
  br i1 %late, label %woken, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @wake, ptr @mutex)
  br label %woken
woken:
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %watch
}

; Calls `function(pointers, part, worker, call)` for every part. While the pool has another job, the caller
; does all of them itself.
define void @tinyfn_parallel(ptr %function, ptr %pointers, i64 %parts, ptr %call) {
entry:
  %thread = alloca ptr
  %was.busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %was.busy, 0
  br i1 %free, label %recruit, label %alone
alone:
  %part = phi i64 [0, %entry], [%part.next, %alone]
  call void @run_part(ptr %function, ptr %pointers, i64 %part, i64 %parts, i64 0, ptr %call)
  %part.next = add i64 %part, 1
  %more.parts = icmp ult i64 %part.next, %parts
  br i1 %more.parts, label %alone, label %return
recruit:
  %started = load i64, ptr @started
  %number = add i64 %started, 1
  %short = icmp ult i64 %number, $threads
  br i1 %short, label %start, label %post
start:
  %argument = inttoptr i64 %number to ptr
  call i32 @pthread_create(ptr %thread, ptr @attributes, ptr @worker, ptr %argument)
  store i64 %number, ptr @started
  br label %recruit
post:
  %job.0 = insertvalue %Job poison, ptr %function, 0
  %job.1 = insertvalue %Job %job.0, ptr %pointers, 1
  %job.2 = insertvalue %Job %job.1, i64 %parts, 2
  %job.3 = insertvalue %Job %job.2, ptr %call, 3
  store %Job %job.3, ptr @job
  store atomic i64 %parts, ptr @unfinished monotonic, align 8
  %sharing = call i64 @llvm.umin(i64 %parts, i64 $threads)
  br label %deal
deal:
  %k = phi i64 [0, %post], [%k.next, %deal]
  %first = phi i64 [0, %post], [%end, %deal]
  %k.next = add i64 %k, 1
  %scaled = mul i64 %k.next, %parts
  %end = udiv i64 %scaled, %sharing
  %high = shl i64 %end, 32
  %word = or i64 %high, %first
  %share = getelementptr [16 x i64], ptr @shares, i64 %k
  store atomic i64 %word, ptr %share release, align 8
  %more.shares = icmp ult i64 %k.next, %sharing
  br i1 %more.shares, label %deal, label %dealt
dealt:
  fence seq_cst
  %sleepers = load atomic i64, ptr @sleepers monotonic, align 8
  %awake = icmp eq i64 %sleepers, 0
  br i1 %awake, label %work, label %rouse
rouse:
  call i32 @pthread_mutex_lock(ptr @mutex)
  store atomic i64 0, ptr @sleepers monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wake)
  br label %work
work:
  call void @work(i64 0)
  br label %wait
wait:
  %spins = phi i64 [0, %work], [%spins.next, %idle], [%spins.next, %yield]
  %unfinished = load atomic i64, ptr @unfinished acquire, align 8
  %finished = icmp eq i64 %unfinished, 0
  br i1 %finished, label %release, label %idle
idle:
  $pause
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins.next, $spins
  br i1 %patient, label %wait, label %yield
yield:
  call i32 @sched_yield()
  call i1 @tinyfn_poll(ptr %call)  ; A worker may be in a loop that only an interrupt ends.
  br label %wait
release:
  store atomic i64 0, ptr @busy release, align 8
  br label %return
return:
  ret void
}

; Runs a list of tasks in order, and returns whether the program has to stop. Each is a row of words: its function,
; its number of parts, whether to poll after it, its number of buffers, and two words for each buffer, which are a
; position in `bases` and an offset from the address there. A zero ends the list. `pointers` is room to work in.
define i1 @tinyfn_run_tasks(ptr %tasks, ptr %bases, ptr %pointers, ptr %call) {
entry:
  br label %next
next:
  %row = phi ptr [%tasks, %entry], [%place, %check], [%place, %poll]
  %function = load ptr, ptr %row
  %ended = icmp eq ptr %function, null
  br i1 %ended, label %done, label %read
read:
  %head = load [4 x i64], ptr %row
  %parts = extractvalue [4 x i64] %head, 1
  %polls = extractvalue [4 x i64] %head, 2
  %count = extractvalue [4 x i64] %head, 3
  %places = getelementptr [4 x i64], ptr %row, i64 1
  br label %buffers
buffers:
  %k = phi i64 [0, %read], [%k.next, %buffer]
  %place = getelementptr [2 x i64], ptr %places, i64 %k
  %more = icmp ult i64 %k, %count
  br i1 %more, label %buffer, label %launch
buffer:
  %pair = load [2 x i64], ptr %place
  %position = extractvalue [2 x i64] %pair, 0
  %offset = extractvalue [2 x i64] %pair, 1
  %from = getelementptr ptr, ptr %bases, i64 %position
  %base = load ptr, ptr %from
  %address = getelementptr i8, ptr %base, i64 %offset
  %to = getelementptr ptr, ptr %pointers, i64 %k
  store ptr %address, ptr %to
  %k.next = add i64 %k, 1
  br label %buffers
launch:
  %whole = icmp eq i64 %parts, 1
  br i1 %whole, label %alone, label %shared
alone:
  call void %function(ptr %pointers, i64 0, i64 0, ptr %call)
  br label %check
shared:
  call void @tinyfn_parallel(ptr %function, ptr %pointers, i64 %parts, ptr %call)
  br label %check
check:
  %short = icmp eq i64 %polls, 0
  br i1 %short, label %next, label %poll
poll:
  %stopped = call i1 @tinyfn_poll(ptr %call)
  br i1 %stopped, label %done, label %next
done:
  %result = phi i1 [false, %next], [true, %poll]
  ret i1 %result
}
