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
