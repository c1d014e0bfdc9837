// The few functions of Python's stable ABI that a call needs. They are found at run time, so a library needs no Python.
#pragma once
#include <dlfcn.h>
#include <kernloom/base.h>

namespace kernloom::host {

struct Object;

struct Interpreter {
#define KL_FIND(Result, name, ...) Result (*const name)(__VA_ARGS__) = reinterpret_cast<Result (*)(__VA_ARGS__)>(dlsym(RTLD_DEFAULT, #name));
  KL_FIND(void, Py_DecRef, Object*)
  KL_FIND(Object*, PyObject_Type, Object*)
  KL_FIND(Object*, PyObject_GetAttr, Object*, Object* name)
  KL_FIND(Object*, PyObject_CallFunctionObjArgs, Object* function, ...)
  KL_FIND(i64, PyTuple_Size, Object*)
  KL_FIND(Object*, PyTuple_GetItem, Object*, i64 position)
  KL_FIND(Object*, PyTuple_GetSlice, Object*, i64 first, i64 end)
  KL_FIND(Object*, PySequence_Concat, Object*, Object*)
  KL_FIND(f64, PyFloat_AsDouble, Object*)
  KL_FIND(i64, PyLong_AsLongLong, Object*)
  KL_FIND(u64, PyLong_AsUnsignedLongLong, Object*)
  KL_FIND(Object*, PyLong_FromLong, long)
  KL_FIND(int, PyErr_ExceptionMatches, Object* type)
  KL_FIND(Object*, PyErr_Occurred)
  KL_FIND(void, PyErr_Clear)
  KL_FIND(void*, PyEval_SaveThread)
  KL_FIND(void, PyEval_RestoreThread, void* state)
#undef KL_FIND

  // Gives up a new reference, of which only the identity matters. Null, from a call that raised, stays null.
  const Object* identity(Object* result) const {
    Py_DecRef(result);
    return result;
  }

  const Object* type_of(Object* object) const { return identity(PyObject_Type(object)); }
  const Object* answer(Object* function, Object* argument = nullptr) const {
    return identity(PyObject_CallFunctionObjArgs(function, argument, nullptr));
  }
};

}  // namespace kernloom::host
