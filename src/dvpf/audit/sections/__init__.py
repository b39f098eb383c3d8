"""The sections of an audit, one to a file: its measurement, typed result, sentences and limits."""
