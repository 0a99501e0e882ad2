"""The form of log lines, and of users' text in them and elsewhere."""

import logging
import re
import time

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Spell out control characters, newlines excepted."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


class Glog(logging.Formatter):
    """The prefix that Caffe's log parsers expect."""

    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        micros = int(record.created % 1 * 1e6)
        where = f"{record.process:5d} {record.filename}:{record.lineno}"
        prefix = f"{record.levelname[0]}{stamp}.{micros:06d} {where}] "
        return "\n".join(prefix + line for line in plain(record.getMessage()).split("\n"))
