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
; A thread's share of the job's parts, as the next part plus the end << 32. Then come the pool, the thread's number,
; its handle, and whether it should end.
%Share = type { i64, ptr, i64, ptr, i64, [11 x i64] }
; What different threads write lies 128 bytes apart, so that no two of them contend for a cache line.
%Line = type [16 x i64]
; The job; how many of its parts are unfinished; whether the pool is busy, and how many workers it has started; how many
; of them sleep; the gate at which they do; and the shares. The code around this file has the pool, and `@pool.of`.
%Pool = type { %Line, %Line, %Line, %Line, [2 x %Line], [$threads x %Share] }

; Makes a pool with no workers. Its first job starts them.
define internal void @pool.prepare(ptr %pool) {
  %gate = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %end = getelementptr %Pool, ptr null, i64 1
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memset(ptr %pool, i8 0, i64 %bytes, i1 false)
  call void @system.prepare(ptr %gate)
  ret void
}

; Ends the workers of a pool that has no job, and waits for them.
define internal void @pool.end(ptr %pool) {
entry:
  %gate = getelementptr %Pool, ptr %pool, i64 0, i32 4
  br label %visit
visit:
  %k = phi i64 [0, %entry], [%k.next, %leave]
  %handle = getelementptr %Pool, ptr %pool, i64 0, i32 5, i64 %k, i32 3
  %thread = load ptr, ptr %handle
  %absent = icmp eq ptr %thread, null
  br i1 %absent, label %leave, label %end
end:
  %ending = getelementptr %Pool, ptr %pool, i64 0, i32 5, i64 %k, i32 4
  call void @system.lock(ptr %gate)
  store atomic i64 1, ptr %ending monotonic, align 8
  call void @system.unlock(ptr %gate)
  call void @system.wake_all(ptr %gate)
  call void @system.join(ptr %thread)
  br label %leave
leave:
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, $threads
  br i1 %more, label %visit, label %done
done:
  ret void
}

define internal i1 @pool.has_parts(i64 %word) {
  %next = and i64 %word, 4294967295
  %end = lshr i64 %word, 32
  %any = icmp ult i64 %next, %end
  ret i1 %any
}

define internal void @pool.run_part(ptr %function, ptr %pointers, i64 %part, i64 %parts, i64 %worker, ptr %call) {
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
define internal void @pool.work(ptr %pool, i64 %worker) {
entry:
  %unfinished = getelementptr %Pool, ptr %pool, i64 0, i32 1
  br label %visit
visit:
  %k = phi i64 [0, %entry], [%k.next, %leave]
  %sum = add i64 %worker, %k
  %owner = urem i64 %sum, $threads
  %share = getelementptr %Pool, ptr %pool, i64 0, i32 5, i64 %owner
  br label %look
look:
  %word = load atomic i64, ptr %share monotonic, align 8
  %any = call i1 @pool.has_parts(i64 %word)
  br i1 %any, label %claim, label %leave
claim:
  %claimed = add i64 %word, 1
  %exchange = cmpxchg ptr %share, i64 %word, i64 %claimed acquire monotonic
  %won = extractvalue { i64, i1 } %exchange, 1
  br i1 %won, label %run, label %look
run:
  %job = load %Job, ptr %pool
  %function = extractvalue %Job %job, 0
  %pointers = extractvalue %Job %job, 1
  %parts = extractvalue %Job %job, 2
  %call = extractvalue %Job %job, 3
  %part = and i64 %word, 4294967295
  call void @pool.run_part(ptr %function, ptr %pointers, i64 %part, i64 %parts, i64 %worker, ptr %call)
  atomicrmw sub ptr %unfinished, i64 1 release
  br label %look
leave:
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, $threads
  br i1 %more, label %visit, label %done
done:
  ret void
}

; A worker watches its share for a while after each job, and then sleeps.
define internal ptr @pool.worker(ptr %share) {
entry:
  %pool.field = getelementptr %Share, ptr %share, i64 0, i32 1
  %pool = load ptr, ptr %pool.field
  %worker.field = getelementptr %Share, ptr %share, i64 0, i32 2
  %worker = load i64, ptr %worker.field
  %ending = getelementptr %Share, ptr %share, i64 0, i32 4
  %sleepers = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %gate = getelementptr %Pool, ptr %pool, i64 0, i32 4
  br label %watch
watch:
  %spins = phi i64 [0, %entry], [%spins.next, %wait], [0, %work], [0, %woken]
  %word = load atomic i64, ptr %share monotonic, align 8
  %any = call i1 @pool.has_parts(i64 %word)
  br i1 %any, label %work, label %idle
work:
  call void @pool.work(ptr %pool, i64 %worker)
  br label %watch
idle:
  %told = load atomic i64, ptr %ending monotonic, align 8
  %stays = icmp eq i64 %told, 0
  br i1 %stays, label %wait, label %end
wait:
  $pause
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins.next, $spins
  br i1 %patient, label %watch, label %tired
tired:
  call void @system.lock(ptr %gate)
  atomicrmw add ptr %sleepers, i64 1 seq_cst
  %last = load atomic i64, ptr %share seq_cst, align 8
  %late = call i1 @pool.has_parts(i64 %last)
  %told.late = load atomic i64, ptr %ending monotonic, align 8
  %ends = icmp ne i64 %told.late, 0
  %needed = or i1 %late, %ends
  br i1 %needed, label %woken, label %sleep
sleep:
  call void @system.sleep(ptr %gate)
  br label %woken
woken:
  call void @system.unlock(ptr %gate)
  br label %watch
end:
  ret ptr null
}

; Calls `function(pointers, part, worker, call)` for every part. While the pool has another job, the caller
; does all of them itself.
define void @tinyfn_parallel(ptr %function, ptr %pointers, i64 %parts, ptr %call) {
entry:
  %pool = call ptr @pool.of(ptr %call)
  %unfinished = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %busy = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %workers = getelementptr %Pool, ptr %pool, i64 0, i32 2, i64 1
  %sleepers = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %gate = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %was.busy = atomicrmw xchg ptr %busy, i64 1 acquire
  %free = icmp eq i64 %was.busy, 0
  br i1 %free, label %recruit, label %alone
alone:
  %part = phi i64 [0, %entry], [%part.next, %alone]
  call void @pool.run_part(ptr %function, ptr %pointers, i64 %part, i64 %parts, i64 0, ptr %call)
  %part.next = add i64 %part, 1
  %more.parts = icmp ult i64 %part.next, %parts
  br i1 %more.parts, label %alone, label %return
recruit:
  %started = load i64, ptr %workers
  %number = add i64 %started, 1
  %short = icmp ult i64 %number, $threads
  br i1 %short, label %start, label %post
start:
  %own = getelementptr %Pool, ptr %pool, i64 0, i32 5, i64 %number
  %own.pool = getelementptr %Share, ptr %own, i64 0, i32 1
  %own.number = getelementptr %Share, ptr %own, i64 0, i32 2
  %own.handle = getelementptr %Share, ptr %own, i64 0, i32 3
  store ptr %pool, ptr %own.pool
  store i64 %number, ptr %own.number
  %thread = call ptr @system.start(ptr @pool.worker, ptr %own, i64 $stack_bytes)
  store ptr %thread, ptr %own.handle
  store i64 %number, ptr %workers
  br label %recruit
post:
  %job.0 = insertvalue %Job poison, ptr %function, 0
  %job.1 = insertvalue %Job %job.0, ptr %pointers, 1
  %job.2 = insertvalue %Job %job.1, i64 %parts, 2
  %job.3 = insertvalue %Job %job.2, ptr %call, 3
  store %Job %job.3, ptr %pool
  store atomic i64 %parts, ptr %unfinished monotonic, align 8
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
  %share = getelementptr %Pool, ptr %pool, i64 0, i32 5, i64 %k
  store atomic i64 %word, ptr %share release, align 8
  %more.shares = icmp ult i64 %k.next, %sharing
  br i1 %more.shares, label %deal, label %dealt
dealt:
  fence seq_cst
  %asleep = load atomic i64, ptr %sleepers monotonic, align 8
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %work, label %rouse
rouse:
  call void @system.lock(ptr %gate)
  store atomic i64 0, ptr %sleepers monotonic, align 8
  call void @system.unlock(ptr %gate)
  call void @system.wake_all(ptr %gate)
  br label %work
work:
  call void @pool.work(ptr %pool, i64 0)
  br label %wait
wait:
  %spins = phi i64 [0, %work], [%spins.next, %idle], [%spins.next, %yield]
  %left = load atomic i64, ptr %unfinished acquire, align 8
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %release, label %idle
idle:
  $pause
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins.next, $spins
  br i1 %patient, label %wait, label %yield
yield:
  call void @system.yield()
  call i1 @tinyfn_poll(ptr %call)  ; A worker may be in a loop that only an interrupt ends.
  br label %wait
release:
  store atomic i64 0, ptr %busy release, align 8
  br label %return
return:
  ret void
}
