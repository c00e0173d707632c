"""The CRC-32C of each row of bytes, through an intrinsic that uses x86's own instruction.

atlas-run examples/crc32c.py rows=range:2x9
"""

import numpy as np

from atlasasm import intrinsic
from atlasasm.lang import In, Out, global_id, kernel, u8, u32, unroll

POLYNOMIAL = 0x82F63B78


def bit_by_bit(crc, byte):
    crc = u32(crc ^ byte)
    for _ in unroll(range(8)):
        crc = u32((crc >> 1) ^ (POLYNOMIAL * (crc & 1)))
    return crc


@intrinsic(
    {
        "x86-64-v2": """
            %next = call i32 @llvm.x86.sse42.crc32.32.8(i32 %crc, i8 %byte)
            ret i32 %next
        """
    },
    portable=bit_by_bit,
)
def crc_step(crc: u32, byte: u8) -> u32:
    """The checksum after one more byte."""
    crc ^= byte
    for _ in range(8):
        crc = np.where(crc & 1, (crc >> 1) ^ POLYNOMIAL, crc >> 1)
    return crc


@kernel(lanes="n")
def crc32c(rows: In[u8, "n", "m"], out: Out[u32, "n"]):
    crc = u32(0xFFFFFFFF)
    for byte in rows[global_id()]:
        crc = crc_step(crc, byte)
    out[global_id()] = ~crc


if __name__ == "__main__":
    print(f"{crc32c(np.frombuffer(b'123456789', np.uint8).reshape(1, 9))[0]:#x}")
    print("checked:", ", ".join(crc_step.check()))
