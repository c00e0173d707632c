; A built-in function for Python: `place(address, values)` tests the NumPy arrays in a tuple, and
; writes their addresses into the launch record at `address`. Its `self` is a plan, in bytes, which
; `placing.py` packs. It calls only functions of Python's stable ABI.

; What follows an array's object header, in NumPy's ABI: its data, number of axes, shape, strides,
; base, dtype and flags. The header ends with the object's type.
%Array = type {ptr, i32, ptr, ptr, ptr, ptr, i32}

; The size of an object header, `ndarray`, and the start and the end of each of three tables.
%Plan = type {i64, ptr, ptr, ptr, ptr, ptr, ptr, ptr}
; A place in the tuple, a dtype, the flags that must be set, the bits of the address that must be
; clear, a number of axes, and a shape.
%Guard = type {i64, ptr, i64, i64, i64, ptr}
; Two places, a range of distances from the first array to the second as its start and its length,
; and 1 if the distance must lie in that range or 0 if it must not.
%Pair = type {i64, i64, i64, i64, i64}
; A position in the record, and either the place of an array, or -1 and a constant.
%Store = type {i64, i64, i64}

@name = internal constant [6 x i8] c"place\00"
; A `PyMethodDef`, with the flag `METH_FASTCALL`.
@atlas_place = global {ptr, ptr, i32, ptr} {ptr @name, ptr @place, i32 128, ptr null}

define internal ptr @fields(i64 %header, ptr %values, i64 %place) nounwind {
  %object = call ptr @PyTuple_GetItem(ptr %values, i64 %place)
  %fields = getelementptr i8, ptr %object, i64 %header
  ret ptr %fields
}

define internal i64 @address(i64 %header, ptr %values, i64 %place) nounwind {
  %fields = call ptr @fields(i64 %header, ptr %values, i64 %place)
  %address = load i64, ptr %fields
  ret i64 %address
}

define internal i1 @passes(%Guard %guard, ptr %ndarray, ptr %fields) nounwind {
  %type.at = getelementptr ptr, ptr %fields, i64 -1
  %type = load ptr, ptr %type.at
  %is_array = icmp eq ptr %type, %ndarray
  br i1 %is_array, label %layout, label %done
layout:
  %array = load %Array, ptr %fields
  %dtype = extractvalue %Array %array, 5
  %dtype.wanted = extractvalue %Guard %guard, 1
  %has_dtype = icmp eq ptr %dtype, %dtype.wanted
  %flags.narrow = extractvalue %Array %array, 6
  %flags = zext i32 %flags.narrow to i64
  %flags.wanted = extractvalue %Guard %guard, 2
  %flags.found = and i64 %flags, %flags.wanted
  %has_flags = icmp eq i64 %flags.found, %flags.wanted
  %data = extractvalue %Array %array, 0
  %address = ptrtoint ptr %data to i64
  %low_bits = extractvalue %Guard %guard, 3
  %excess = and i64 %address, %low_bits
  %is_aligned = icmp eq i64 %excess, 0
  %rank.narrow = extractvalue %Array %array, 1
  %rank = zext i32 %rank.narrow to i64
  %rank.wanted = extractvalue %Guard %guard, 4
  %has_rank = icmp eq i64 %rank, %rank.wanted
  %has_kind = and i1 %has_dtype, %has_rank
  %is_usable = and i1 %has_flags, %is_aligned
  %is_alike = and i1 %has_kind, %is_usable
  br i1 %is_alike, label %axes, label %done
axes:
  %axis = phi i64 [0, %layout], [%axis.next, %compare]
  %is_last = icmp eq i64 %axis, %rank
  br i1 %is_last, label %done, label %compare
compare:
  %shape = extractvalue %Array %array, 2
  %length.at = getelementptr i64, ptr %shape, i64 %axis
  %length = load i64, ptr %length.at
  %shape.wanted = extractvalue %Guard %guard, 5
  %length.wanted.at = getelementptr i64, ptr %shape.wanted, i64 %axis
  %length.wanted = load i64, ptr %length.wanted.at
  %has_length = icmp eq i64 %length, %length.wanted
  %axis.next = add i64 %axis, 1
  br i1 %has_length, label %axes, label %done
done:
  %result = phi i1 [false, %0], [false, %layout], [false, %compare], [true, %axes]
  ret i1 %result
}

define internal ptr @place(ptr %self, ptr %arguments, i64 %count) nounwind {
start:
  %plan.at = call ptr @PyBytes_AsString(ptr %self)
  %plan = load %Plan, ptr %plan.at
  %header = extractvalue %Plan %plan, 0
  %ndarray = extractvalue %Plan %plan, 1
  %guards = extractvalue %Plan %plan, 2
  %guards.end = extractvalue %Plan %plan, 3
  %pairs = extractvalue %Plan %plan, 4
  %pairs.end = extractvalue %Plan %plan, 5
  %stores = extractvalue %Plan %plan, 6
  %stores.end = extractvalue %Plan %plan, 7
  %record.number = load ptr, ptr %arguments
  %record = call ptr @PyLong_AsVoidPtr(ptr %record.number)
  %values.at = getelementptr ptr, ptr %arguments, i64 1
  %values = load ptr, ptr %values.at
  br label %next_guard

next_guard:
  %guard.at = phi ptr [%guards, %start], [%guard.next, %test_guard]
  %has_guard = icmp ne ptr %guard.at, %guards.end
  br i1 %has_guard, label %test_guard, label %next_pair
test_guard:
  %guard = load %Guard, ptr %guard.at
  %guard.next = getelementptr %Guard, ptr %guard.at, i64 1
  %guard.place = extractvalue %Guard %guard, 0
  %fields = call ptr @fields(i64 %header, ptr %values, i64 %guard.place)
  %passes = call i1 @passes(%Guard %guard, ptr %ndarray, ptr %fields)
  br i1 %passes, label %next_guard, label %done

next_pair:
  %pair.at = phi ptr [%pairs, %next_guard], [%pair.next, %test_pair]
  %has_pair = icmp ne ptr %pair.at, %pairs.end
  br i1 %has_pair, label %test_pair, label %next_store
test_pair:
  %pair = load %Pair, ptr %pair.at
  %pair.next = getelementptr %Pair, ptr %pair.at, i64 1
  %first.place = extractvalue %Pair %pair, 0
  %first = call i64 @address(i64 %header, ptr %values, i64 %first.place)
  %second.place = extractvalue %Pair %pair, 1
  %second = call i64 @address(i64 %header, ptr %values, i64 %second.place)
  %distance = sub i64 %second, %first
  %range.start = extractvalue %Pair %pair, 2
  %range.length = extractvalue %Pair %pair, 3
  %within = sub i64 %distance, %range.start
  %is_inside = icmp ult i64 %within, %range.length
  %inside.wanted = extractvalue %Pair %pair, 4
  %must_be_inside = trunc i64 %inside.wanted to i1
  %agrees = icmp eq i1 %is_inside, %must_be_inside
  br i1 %agrees, label %next_pair, label %done

next_store:
  %store.at = phi ptr [%stores, %next_pair], [%store.next, %write]
  %has_store = icmp ne ptr %store.at, %stores.end
  br i1 %has_store, label %choose, label %done
choose:
  %store = load %Store, ptr %store.at
  %store.next = getelementptr %Store, ptr %store.at, i64 1
  %store.place = extractvalue %Store %store, 1
  %constant = extractvalue %Store %store, 2
  %is_constant = icmp slt i64 %store.place, 0
  br i1 %is_constant, label %write, label %look_up
look_up:
  %address = call i64 @address(i64 %header, ptr %values, i64 %store.place)
  br label %write
write:
  %word = phi i64 [%constant, %choose], [%address, %look_up]
  %position = extractvalue %Store %store, 0
  %word.at = getelementptr i64, ptr %record, i64 %position
  store i64 %word, ptr %word.at
  br label %next_store

done:
  %is_placed = phi i64 [0, %test_guard], [0, %test_pair], [1, %next_store]
  %result = call ptr @PyBool_FromLong(i64 %is_placed)
  ret ptr %result
}

declare ptr @PyBool_FromLong(i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
