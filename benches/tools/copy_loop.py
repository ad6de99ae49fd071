"""A plain copy with Google's Python client: SOURCE_HOST TARGET_HOST TABLE."""

import os
import sys

# Without these, Google's libraries look for a cloud's metadata server.
os.environ.update(NO_GCE_CHECK="true", METADATA_SERVER_DETECTION="none")

from google.auth.credentials import AnonymousCredentials
from google.cloud.bigtable import data

BULK_ROWS = 1000


def connect(host: str) -> data.BigtableDataClient:
    os.environ["BIGTABLE_EMULATOR_HOST"] = host
    return data.BigtableDataClient(project="p", credentials=AnonymousCredentials())


def copy(source_host: str, target_host: str, name: str) -> None:
    with connect(source_host) as reader, connect(target_host) as writer:
        source, target = reader.get_table("default", name), writer.get_table("default", name)
        entries: list[data.RowMutationEntry] = []
        for row in source.read_rows_stream(data.ReadRowsQuery()):
            cells: list[data.Mutation] = [
                data.SetCell(it.family, it.qualifier, it.value, it.timestamp_micros) for it in row
            ]
            entries.append(data.RowMutationEntry(row.row_key, cells))
            if len(entries) == BULK_ROWS:
                target.bulk_mutate_rows(entries)
                entries = []
        if entries:
            target.bulk_mutate_rows(entries)


if __name__ == "__main__":
    copy(*sys.argv[1:])
