"""From the bytes of an object or a program to a module."""

from dataclasses import replace

from atlasasm.isa.cuda import CudaFunction
from atlasasm.isa.limits import MAX_DIMENSIONS, MAX_NESTING
from atlasasm.isa.module import (
    ACCESSES,
    Body,
    Constant,
    DebugBinding,
    DebugValue,
    External,
    LocalArray,
    Module,
    ModuleVariable,
    RegisterVariable,
    Relocation,
    SharedArray,
)
from atlasasm.isa.signature import Signature
from atlasasm.objects.elf import container, encoding
from atlasasm.objects.elf.container import FUNC, NOTYPE, OBJECT, ElfContents, ElfSymbol
from atlasasm.objects.elf.line_table import LineReader
from atlasasm.objects.elf.records import Record
from atlasasm.objects.elf.signatures import check_arguments, read_signature
from atlasasm.objects.elf.typed_records import RecordReader
from atlasasm.objects.errors import Malformed, invalid_object, reading, require
from atlasasm.objects.recognition import ELF_MAGIC
from atlasasm.support.collector import collector_paused


@collector_paused()
def read_module(name: str, data: bytes) -> Module:
    """The module in the file `name`. Any bytes that hold none raise an `AssemblyError`."""
    if not ELF_MAGIC.startswith(data[: len(ELF_MAGIC)]):
        raise invalid_object(name, "is no Atlas object or program")
    if not container.is_atlas(data):
        hint = "atlas-cuda runs a CUDA executable, and atlas-cuda --debug debugs it"
        raise invalid_object(name, "is an ELF file of machine code, not an Atlas object", hint)
    with reading(name, "object"):
        return _ModuleReader(container.unpack(data)).read()


class _ModuleReader:
    """Uses each symbol, relocation and byte once, so a small file cannot make a huge module."""

    def __init__(self, contents: ElfContents) -> None:
        self._contents = contents
        self._lines = LineReader(contents.sections)
        self._names = {number: symbol.name for number, symbol in enumerate(contents.symbols, 1)}
        self._unclaimed = dict(enumerate(contents.symbols, 1))
        self._read_up_to = {".text": 0, ".rodata": 0}
        self._document = Record.load(contents.sections[".atlas.module"], ".atlas.module")
        self._records = RecordReader(self._document.items("records", dict), self._lines)

    def read(self) -> Module:
        document = self._document
        bodies = tuple(map(self._body, document.records("bodies")))
        statics = [
            self._module_variable(x) if x.text("type") == "variable" else self._constant(x)
            for x in document.records("constants")
        ]
        module = Module(
            bodies,
            tuple(x for x in statics if isinstance(x, Constant)),
            tuple(map(self._shared, document.records("shared"))),
            tuple(map(self._external, document.records("externals"))),
            self._contents.linked,
            tuple(x for x in statics if isinstance(x, ModuleVariable)),
        )
        require(not self._unclaimed, "a symbol has no declaration")
        require(not self._contents.relocations, "a relocation applies to no operand")
        return module

    def _claim(self, record: Record, section: str, type_: int, prefix: str = "") -> ElfSymbol:
        """Take the record's symbol. Its name loses the `prefix` of the body that owns it."""
        number = record.get("symbol", int)
        require(number in self._unclaimed, "a declaration has no symbol of its own")
        symbol = self._unclaimed.pop(number)
        fits = (symbol.section, symbol.type) == (section, type_) and symbol.name.startswith(prefix)
        require(fits, "a symbol does not match its declaration")
        self._names[number] = symbol.name.removeprefix(prefix)
        return symbol._replace(name=self._names[number])

    def _bytes_of(self, symbol: ElfSymbol) -> bytes:
        section, end = self._contents.sections[symbol.section], symbol.offset + symbol.size
        require(end <= len(section), f"{symbol.name} lies outside its section")
        require(symbol.offset >= self._read_up_to[symbol.section], f"{symbol.name} is misplaced")
        self._read_up_to[symbol.section] = end
        return section[symbol.offset : end]

    def _body(self, record: Record) -> Body:
        symbol = self._claim(record, ".text", FUNC)
        prefix = f"{symbol.name}."
        signature = record.record("signature")
        cuda = record.optional("cuda", int)
        labels = [(each.text("name"), each.get("index", int)) for each in record.records("labels")]
        body = Body(
            symbol.name,
            (),
            dict(labels),
            read_signature(signature, self._lines) if signature else None,
            symbol.is_global,
            record.flag("bare"),
            tuple(map(self._variable, record.records("variables"))),
            tuple(self._constant(constant, prefix) for constant in record.records("constants")),
            tuple(self._shared(array, prefix) for array in record.records("shared")),
            frozenset(record.items("nowarn", str)),
            tuple(map(self._binding, record.records("bindings"))),
            {each.get("index", int): each.text("text") for each in record.records("messages")},
            local=tuple(map(self._local, record.records("local"))),
            locations=(),
            location=self._lines.row(record.get("row", int)),
            cuda=None if cuda is None else self._records.read(cuda, CudaFunction),
        )
        if body.cuda:
            check_arguments(body.cuda.arguments, body.signature or Signature())
        require(len(body.labels) == len(labels), f"{body.name} has a label twice")
        instructions = encoding.decode(
            self._bytes_of(symbol), body, lambda offset: self._relocated(symbol.offset + offset)
        )
        locations = self._lines.rows(record.get("first_row", int), len(instructions) + 1)
        return replace(body, instructions=instructions, locations=locations)

    def _relocated(self, offset: int) -> str:
        number = self._contents.relocations.pop(offset, 0)
        require(number in self._names, "an operand has no relocation to a symbol")
        return self._names[number]

    def _variable(self, record: Record) -> RegisterVariable:
        return RegisterVariable(
            record.text("name"),
            record.get("index", int),
            record.flag("predicate"),
            record.optional("count", int),
            record.text("spelling"),
            self._lines.location(record),
        )

    def _binding(self, record: Record) -> DebugBinding:
        meanings = record.get("meaning", list)
        require(len(meanings) == 1, "a binding does not have one meaning")
        return DebugBinding(
            record.text("name"),
            record.get("start", int),
            _meaning(meanings[0]),
            self._lines.row(record.get("row", int)),
            record.flag("outer"),
            record.flag("fixed"),
        )

    def _constant(self, record: Record, prefix: str = "") -> Constant:
        symbol = self._claim(record, ".rodata", OBJECT, prefix)
        data, location = self._bytes_of(symbol), self._lines.location(record)
        return Constant(symbol.name, record.value_type(), data, symbol.is_global, location)

    def _module_variable(self, record: Record) -> ModuleVariable:
        symbol = self._claim(record, ".rodata", OBJECT)
        details = Record(record.get("variable", dict))
        return ModuleVariable(
            symbol.name,
            details.value_type(),
            tuple(details.items("shape", int)),
            details.choice("access", ACCESSES),
            self._bytes_of(symbol).rstrip(b"\0"),
            tuple(
                Relocation(each.get("offset", int), each.text("target"), each.get("addend", int))
                for each in details.records("relocations")
            ),
            symbol.is_global,
            details.flag("weak"),
            self._lines.location(record),
            details.text("spelling"),
            details.text("ptx_name"),
            details.flag("untyped"),
        )

    def _shared(self, record: Record, prefix: str = "") -> SharedArray:
        symbol = self._claim(record, ".shared", OBJECT, prefix)
        shape = tuple(record.items("shape", int))
        array = SharedArray(symbol.name, record.value_type(), shape, self._lines.location(record))
        fits = len(shape) <= MAX_DIMENSIONS and array.nbytes == symbol.size
        require(fits, f"the size of {symbol.name} does not match its shape")
        return array

    def _local(self, record: Record) -> LocalArray:
        name, shape = record.text("name"), tuple(record.items("shape", int))
        return LocalArray(name, record.value_type(), shape, self._lines.location(record))

    def _external(self, record: Record) -> External:
        return External(self._claim(record, "", NOTYPE).name, self._lines.location(record))


def _meaning(value: object, depth: int = 0) -> DebugValue:
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, list) or depth >= MAX_NESTING:
        raise Malformed("a binding's meaning is neither text nor a list of meanings")
    return tuple(_meaning(item, depth + 1) for item in value)
