"""RDF, in every syntax that pyoxigraph reads."""

import re
import zlib
from functools import cache
from itertools import accumulate
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from pygkge.data.readers.columns import ROLES
from pygkge.data.readers.source import File, StringTable, check_size, read_utf8, strip_compression_suffix
from pygkge.errors import PygkgeError, require_extra
from pygkge.progress import log

RDF_FORMATS = (".nt", ".nq", ".ttl", ".trig", ".n3", ".rdf", ".owl", ".jsonld")
MAX_NESTING_DEPTH = 100
_BYTES_PER_STATEMENT = 150
MAX_RDF_EXPANSION, _MIN_BYTE_LIMIT = 50, 2**27
"""Prefixes and XML entities may expand the text this many times, or to this many bytes if that is more."""
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
RDFS_LABEL = f"{RDFS}label"
LABEL_IRI_PREFIX = "urn:pygkge:label/"
"""Precedes a percent-encoded label that is not an IRI, in the RDF that pygkge writes."""
IRI_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:(?!:)")
"""Two colons mark a node type, as in ``Gene::2625``."""
BLANK_NODE_LABEL = re.compile(r"_:[0-9a-f]{8}-\d+")
"""The label that pygkge gives a blank node: its file's checksum, and its index there."""
_TURTLE_TOKEN = (
    rb"(<<)|(>>)|<[^<>]*+>|\\.|#[^\r\n]*+"
    rb'''|"""(?:[^"\\]|\\.|"(?!""))*+"""|"(?:[^"\\]|\\.)*+"'''
    rb"""|'''(?:[^'\\]|\\.|'(?!''))*+'''|'(?:[^'\\]|\\.)*+'"""
)
_BOOLEAN_LITERALS = {"0": "false", "1": "true"}
_XSD_TYPES = {
    "number": "decimal|double|float|.*[iI]nt(eger)?|.*([lL]ong|[sS]hort|[bB]yte)",
    "date": "date|dateTime(Stamp)?|gYear(Month)?",
    "category": "boolean",
}


def read_rdf(path: File, encoding: str) -> StringTable:
    """Return the statements between two resources as rows of IRIs, and the others in ``literals``."""
    with require_extra("rdf", f"{path}: reading RDF"):
        import pyoxigraph as rdf
    text, extension = read_utf8(path, encoding), strip_compression_suffix(path).suffix.lower()
    if extension == ".owl":  # Usually RDF/XML, but editors also save Turtle under this name.
        extension = ".rdf" if re.match(rb"\s*<(\?xml|!|rdf:)", text) else ".ttl"
    max_bytes, byte_count = max(_MIN_BYTE_LIMIT, MAX_RDF_EXPANSION * len(text)), 0
    _check_parser_limits(path, text, extension, max_bytes)
    checksum, blank_node_indices = zlib.crc32(text), dict[str, int]()

    def get_label(node: rdf.NamedNode | rdf.BlankNode) -> str:
        if isinstance(node, rdf.NamedNode):
            iri = node.value
            return unquote(iri.removeprefix(LABEL_IRI_PREFIX)) if iri.startswith(LABEL_IRI_PREFIX) else iri
        if BLANK_NODE_LABEL.fullmatch(str(node)):
            return str(node)
        # A blank node's id is local to its file, and the parser generates some at random.
        return f"_:{checksum:08x}-{blank_node_indices.setdefault(node.value, len(blank_node_indices))}"

    labels, names, values, skipped_count = list[str](), dict[str, str](), list[tuple[object, ...]](), 0
    try:
        syntax = rdf.RdfFormat.from_extension(extension[1:])
        # Real dumps have IRIs that are not valid, and labels need not be.
        for head, relation, tail, _ in rdf.parse(text, syntax, base_iri="file:///", lenient=True):
            if isinstance(tail, rdf.Triple):
                skipped_count += 1
                continue
            byte_count += len(head.value) + len(relation.value) + len(tail.value)
            if (statement_count := len(labels) // 3 + len(values)) % 1024 == 0:
                check_size(path, byte_count + _BYTES_PER_STATEMENT * statement_count)
            if byte_count > max_bytes:
                raise PygkgeError(
                    f"{path}: its prefixes expand it to over {MAX_RDF_EXPANSION} times its size"
                )
            if not isinstance(tail, rdf.Literal):
                labels += get_label(head), get_label(relation), get_label(tail)
            else:
                is_non_english, column_type = (
                    (tail.language or "en").split("-")[0] != "en",
                    _get_column_type(tail.datatype.value),
                )
                value = (
                    _BOOLEAN_LITERALS.get(tail.value, tail.value) if column_type == "category" else tail.value
                )
                values.append((get_label(head), relation.value, value, column_type, is_non_english))
                if relation.value == RDFS_LABEL and not (is_non_english and get_label(head) in names):
                    names[get_label(head)] = value
    except SyntaxError as error:
        location = f"{path}, line {error.lineno}" if error.lineno else path
        raise PygkgeError(f"{location}: {' '.join(error.msg.split()):.300}") from None
    if skipped_count:
        log.warning("%s: skipped %d statements whose object is another statement", path, skipped_count)
    table = pa.table([pa.array(labels[i::3], pa.string()) for i in range(3)], names=ROLES)
    literals = pd.DataFrame(values, columns=["label", "predicate", "value", "type", "is_non_english"])
    return StringTable(
        str(path), list(ROLES), table.column, np.arange(len(table)) + 1, "link", names, literals
    )


def _check_parser_limits(path: File, text: bytes, extension: str, max_bytes: int) -> None:
    """Raise for input that would overflow the parser's stack or exhaust memory inside one statement."""
    if extension == ".rdf":
        entities = [value for _, value in re.findall(rb"<!ENTITY\s[^'\">]*(['\"])(.*?)\1", text, re.DOTALL)]
        if any(b"&" in value or len(value) * text.count(b"&") > max_bytes for value in entities):
            raise PygkgeError(f"{path}: its XML entities are nested or too long; convert it to Turtle")
        depth = len(re.findall(rb"parseType\s*=\s*.Triple", text))  # An upper bound.
    elif extension == ".jsonld":
        depth = _compute_nesting_depth(text, rb'"(?:[^"\\]|\\.)*+"|([\[{])|([\]}])')
    else:
        depth = _compute_nesting_depth(text, _TURTLE_TOKEN) if b"<<" in text else 0
    if depth > MAX_NESTING_DEPTH:
        raise PygkgeError(f"{path}: its terms are nested deeper than the limit of {MAX_NESTING_DEPTH}")


def _compute_nesting_depth(text: bytes, token: bytes) -> int:
    """In the pattern ``token``, group 1 opens a level and group 2 closes one; other matches are skipped."""
    steps = ({1: 1, 2: -1}.get(match.lastindex or 0, 0) for match in re.finditer(token, text, re.DOTALL))
    return max(accumulate(steps), default=0)


@cache
def _get_column_type(datatype: str) -> str:
    name = datatype.removeprefix("http://www.w3.org/2001/XMLSchema#")
    return next(
        (
            column_type
            for column_type, names in _XSD_TYPES.items()
            if name.isalpha() and re.fullmatch(names, name)
        ),
        "",
    )


def get_local_name(iri: str) -> str:
    """Return an IRI's last segment, or ``""`` for a label that is not an IRI."""
    return unquote(re.split("[/#]", iri.rstrip("/#"))[-1]) if IRI_SCHEME.match(iri) else ""
