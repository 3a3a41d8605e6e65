"""NumPy's names that are not here, each with the reason."""

_REASONS = {
    "strings are not supported; keep them in NumPy's arrays": "bytes_ char character flexible fromregex str_ strings",
    "dates are not supported; keep them in NumPy's arrays": (
        "busday_count busday_offset busdaycalendar datetime64 datetime_as_string datetime_data is_busday isnat "
        "timedelta64"
    ),
    "objects and records are not supported; keep them in NumPy's arrays": "frompyfunc object_ rec recarray record void",
    "masked arrays are not supported; use where, or NaN and the nan functions": "ma",
    "matrices are not supported; use 2-D arrays and @": "asmatrix bmat matrix",
    "no float is wider than 64 bits here": "clongdouble complex256 float128 longdouble",
    "it makes one of NumPy's own arrays; use numpy.memmap, and asarray to read it in": "memmap",
    "it is about NumPy's own build or internals": (
        "core ctypeslib f2py get_include getbufsize info nested_iters setbufsize show_config show_runtime test"
    ),
}

ABSENT = {name: reason for reason, names in _REASONS.items() for name in names.split()}
