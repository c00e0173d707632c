"""The structs of XLA's FFI that the handler uses, as `xla/ffi/api/c_api.h` in jaxlib has them."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p

API_MAJOR, API_MINOR = 0, 3
METADATA_EXTENSION = 1
STRING_ATTRIBUTE = 4
INVALID_ARGUMENT, FAILED_PRECONDITION = 3, 9

_HEADER = ("struct_size", c_size_t), ("extension_start", c_void_p)


class ApiVersion(ctypes.Structure):
    _fields_ = (*_HEADER, ("major_version", c_int), ("minor_version", c_int))


class Metadata(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("api_version", ApiVersion),
        ("traits", c_uint32),
    )


class ExtensionBase(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("type", c_int), ("next", c_void_p))


class MetadataExtension(ctypes.Structure):
    _fields_ = (("extension_base", ExtensionBase), ("metadata", POINTER(Metadata)))


class ErrorCreateArgs(ctypes.Structure):
    _fields_ = (*_HEADER, ("message", c_char_p), ("errc", c_int))


ErrorCreate = ctypes.CFUNCTYPE(c_void_p, POINTER(ErrorCreateArgs))


class Api(ctypes.Structure):
    _fields_ = (
        *_HEADER,
        ("api_version", ApiVersion),
        ("internal_api", c_void_p),
        ("XLA_FFI_Error_Create", ErrorCreate),
    )


class Buffer(ctypes.Structure):
    _fields_ = (*_HEADER, ("dtype", c_int), ("data", c_size_t))


class ByteSpan(ctypes.Structure):
    _fields_ = (("ptr", c_void_p), ("len", c_size_t))


_LIST = *_HEADER, ("size", c_int64), ("types", POINTER(c_int))


class Args(ctypes.Structure):
    _fields_ = (*_LIST, ("args", POINTER(POINTER(Buffer))))


class Rets(ctypes.Structure):
    _fields_ = (*_LIST, ("rets", POINTER(POINTER(Buffer))))


class Attrs(ctypes.Structure):
    _fields_ = (*_LIST, ("names", c_void_p), ("attrs", POINTER(POINTER(ByteSpan))))


class CallFrame(ctypes.Structure):
    _fields_ = (
        *_HEADER,
        ("api", POINTER(Api)),
        ("ctx", c_void_p),
        ("stage", c_int),
        ("args", Args),
        ("rets", Rets),
        ("attrs", Attrs),
    )
