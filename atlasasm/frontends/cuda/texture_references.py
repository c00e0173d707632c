"""Stand-ins for texture references, which CUDA 12 removed, so that a file's other kernels run.

A fetch becomes one from a texture object, so a kernel that uses it is refused as any such is.
"""

import re

ERROR = re.compile(r'"?texture"? is not a template')
HINT = "CUDA 12 removed texture references: take them out of the file, to run its other kernels"

_FETCH = """
template <class T, int D, int M, class... A>
__device__ typename __atlas_texel<T, M>::type NAME(const __atlas_texture<T, D, M> &, A... at) {
    return NAME<typename __atlas_texel<T, M>::type>(cudaTextureObject_t(), at...);
}
"""
_FETCHES = ("tex1Dfetch", "tex1D", "tex2D", "tex3D", "tex1DLayered", "tex2DLayered", "texCubemap")
_HOST_CALL = """
template <class... A> cudaError_t NAME(const A &...) { return cudaErrorNotSupported; }
"""
_HOST_CALLS = (
    "cudaBindTexture",
    "cudaBindTexture2D",
    "cudaBindTextureToArray",
    "cudaUnbindTexture",
)

DEFINITIONS = "".join(
    [
        """
template <class T, int = 1, int = 0> struct __atlas_texture {
    int normalized, filterMode, addressMode[3];
};
template <class T, int> struct __atlas_texel { typedef T type; };
template <class T> struct __atlas_texel<T, 1> { typedef float type; };
template <> struct __atlas_texel<uchar4, 1> { typedef float4 type; };
#ifdef __CUDACC_RTC__
#include <texture_types.h>
#else
""",
        *(_HOST_CALL.replace("NAME", name) for name in _HOST_CALLS),
        "#endif\n",
        *(_FETCH.replace("NAME", name) for name in _FETCHES),
        "#define texture __device__ __atlas_texture\n",
    ]
)
