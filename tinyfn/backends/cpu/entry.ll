; The way from Python into a program, and what a running program asks of its call. It uses CPython's stable ABI.
;
; An exception, from a host call or a signal handler, stays set on the calling thread and marks the call as stopped.
; The program then runs no more Python and returns, and `tinyfn_run` raises the exception.

; A call's state. `stopped` comes first, since programs test it.
%Call = type { i64, ptr, ptr, ptr, ptr, i64 }  ; stopped, callback, log, thread, Python's thread state, last poll

@two_integers = private constant [3 x i8] c"LK\00"  ; The format of a callback's arguments.
@_Py_NoneStruct = external global i8
declare i64 @PyList_Size(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @PyErr_Occurred()
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @malloc(i64)
declare void @free(ptr)
declare ptr @PyErr_NoMemory()

; All calls share one pool of threads.
@pool = internal global %Pool zeroinitializer, align 128

define internal ptr @pool.of(ptr %call) {
  ret ptr @pool
}

; Forgets the workers. The next job starts new ones.
define void @tinyfn_reset() {
  call void @pool.prepare(ptr @pool)
  ret void
}

define internal ptr @data(ptr %arrays, i64 %k) {
  %array = call ptr @PyList_GetItem(ptr %arrays, i64 %k)
  %field = getelementptr i8, ptr %array, i64 $data_offset
  %data = load ptr, ptr %field
  ret ptr %data
}

; A Python function of a list of NumPy arrays. The last holds the addresses of a program, its callback (a
; Python function) and its log. The program runs on the data of the others, without the GIL.
define ptr @tinyfn_run(ptr %module, ptr %arrays) {
entry:
  %call = alloca %Call
  %count = call i64 @PyList_Size(ptr %arrays)
  %bytes = shl i64 %count, 3
  %table = call ptr @malloc(i64 %bytes)
  %full = icmp eq ptr %table, null
  br i1 %full, label %refuse, label %read
refuse:
  call ptr @PyErr_NoMemory()
  ret ptr null
read:
  %k = phi i64 [0, %entry], [%next, %read]
  %data = call ptr @data(ptr %arrays, i64 %k)
  %slot = getelementptr ptr, ptr %table, i64 %k
  store ptr %data, ptr %slot
  %next = add i64 %k, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %read, label %run
run:
  %header = load { ptr, ptr, ptr }, ptr %data
  %program = extractvalue { ptr, ptr, ptr } %header, 0
  %callback = extractvalue { ptr, ptr, ptr } %header, 1
  %log = extractvalue { ptr, ptr, ptr } %header, 2
  %thread = call ptr @system.thread()
  %python = call ptr @PyEval_SaveThread()
  %call.1 = insertvalue %Call zeroinitializer, ptr %callback, 1
  %call.2 = insertvalue %Call %call.1, ptr %log, 2
  %call.3 = insertvalue %Call %call.2, ptr %thread, 3
  %call.4 = insertvalue %Call %call.3, ptr %python, 4
  store %Call %call.4, ptr %call
  call void %program(ptr %table, i64 0, i64 0, ptr %call)
  call void @PyEval_RestoreThread(ptr %python)
  call void @free(ptr %table)
  %error = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %error, null
  br i1 %raised, label %raise, label %return
raise:
  ret ptr null
return:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
}

; Makes host call `number`, on the calling thread. Returns whether the program has to stop: it goes on only if the
; callback returned. A ctypes callback could not say that, as it prints and drops an exception that escapes it.
define i1 @tinyfn_host(ptr %call, i64 %number, ptr %pointers) {
entry:
  %state = load %Call, ptr %call
  %stopped = extractvalue %Call %state, 0
  %going = icmp eq i64 %stopped, 0
  br i1 %going, label %ask, label %stop
ask:
  %callback = extractvalue %Call %state, 1
  %python = extractvalue %Call %state, 4
  %address = ptrtoint ptr %pointers to i64
  call void @PyEval_RestoreThread(ptr %python)
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %callback, ptr @two_integers, i64 %number, i64 %address)
  call void @Py_DecRef(ptr %result)
  call ptr @PyEval_SaveThread()
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %stop, label %go
stop:
  store atomic i64 1, ptr %call monotonic, align 8
  ret i1 true
go:
  ret i1 false
}

; Returns whether the program has to stop. Now and then, on the calling thread, it runs Python's signal handlers
; and asks the callback, with the number -1.
define i1 @tinyfn_poll(ptr %call) {
entry:
  %stopped = load atomic i64, ptr %call monotonic, align 8
  %going = icmp eq i64 %stopped, 0
  br i1 %going, label %who, label %stop
who:
  %state = load %Call, ptr %call
  %caller = extractvalue %Call %state, 3
  %thread = call ptr @system.thread()
  %ours = icmp eq ptr %thread, %caller
  br i1 %ours, label %when, label %go
when:
  %now = call i64 @system.now()
  %last = extractvalue %Call %state, 5
  %since = sub i64 %now, %last
  %due = icmp ugt i64 %since, $poll_nanoseconds
  br i1 %due, label %note, label %go
note:
  %field = getelementptr %Call, ptr %call, i64 0, i32 5
  store i64 %now, ptr %field
  %first = icmp eq i64 %last, 0
  br i1 %first, label %go, label %signals
signals:
  %python = extractvalue %Call %state, 4
  call void @PyEval_RestoreThread(ptr %python)
  %status = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %quiet = icmp eq i32 %status, 0
  br i1 %quiet, label %others, label %stop
others:
  %callback = extractvalue %Call %state, 1
  %alone = icmp eq ptr %callback, null
  br i1 %alone, label %go, label %ask
ask:
  %told = call i1 @tinyfn_host(ptr %call, i64 -1, ptr null)
  br i1 %told, label %stop, label %go
stop:
  store atomic i64 1, ptr %call monotonic, align 8
  ret i1 true
go:
  ret i1 false
}

; Says that step `number` has just ended, and began when the last one did. A log is rows of three words. The first
; has the time of that, the next free row and the end. Row `1 + number` has the step's runs and their time, and
; each later row one run: its step, start and end.
define void @tinyfn_mark(ptr %call, i64 %number) {
entry:
  %field = getelementptr %Call, ptr %call, i64 0, i32 2
  %log = load ptr, ptr %field
  %now = call i64 @system.now()
  %head = load [3 x i64], ptr %log
  %start = extractvalue [3 x i64] %head, 0
  %free = extractvalue [3 x i64] %head, 1
  %end = extractvalue [3 x i64] %head, 2
  store i64 %now, ptr %log
  %took = sub i64 %now, %start
  %row = add i64 %number, 1
  %total = getelementptr [3 x i64], ptr %log, i64 %row
  %before = load <2 x i64>, ptr %total, align 8
  %more = insertelement <2 x i64> splat (i64 1), i64 %took, i64 1
  %after = add <2 x i64> %before, %more
  store <2 x i64> %after, ptr %total, align 8
  %room = icmp ult i64 %free, %end
  br i1 %room, label %keep, label %done
keep:
  %event.0 = insertvalue [3 x i64] poison, i64 %number, 0
  %event.1 = insertvalue [3 x i64] %event.0, i64 %start, 1
  %event.2 = insertvalue [3 x i64] %event.1, i64 %now, 2
  %place = getelementptr [3 x i64], ptr %log, i64 %free
  store [3 x i64] %event.2, ptr %place
  %next = add i64 %free, 1
  %counter = getelementptr i64, ptr %log, i64 1
  store i64 %next, ptr %counter
  br label %done
done:
  ret void
}
