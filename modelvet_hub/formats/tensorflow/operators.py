"""The TensorFlow operators that do more than compute. TFLite and Keras can run them too."""

from typing import NamedTuple


class Effect(NamedTuple):
    rule: str
    does: str  # what the operator does, as the end of a sentence


def _each(rule: str, does: str, names: str) -> dict[str, Effect]:
    return dict.fromkeys(names.split(), Effect(f"tensorflow.{rule}", does))


# A graph's saver writes checkpoints with these. Anywhere else they write any file.
CHECKPOINT_WRITERS = ("SaveV2", "MergeV2Checkpoints")
# These are ordinary when they read an asset of the model.
VOCABULARY_READERS = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
SAMPLER = "FixedUnigramCandidateSampler"  # an attribute may name its vocabulary
# These print to the log, unless an attribute names a file or a server.
PRINTERS = (
    *("PrintV2", "DebugIdentity", "DebugIdentityV2", "DebugIdentityV3"),
    *("DebugNanCount", "DebugNumericSummary", "Copy", "CopyHost"),
)

REFUSED = {
    **_each("code", "calls a Python function", "PyFunc PyFuncStateless EagerPyFunc"),
    **_each("code", "runs a graph that it is given as data", "DatasetFromGraph"),
    **_each(
        "file-access",
        "reads any file",
        """
        ReadFile Restore RestoreSlice ImmutableConst LoadAndRemapMatrix GenerateVocabRemapping
        WholeFileReader WholeFileReaderV2 TextLineReader TextLineReaderV2 LMDBReader
        FixedLengthRecordReader FixedLengthRecordReaderV2 TFRecordReader TFRecordReaderV2
        ReaderRead ReaderReadV2 ReaderReadUpTo ReaderReadUpToV2 RecordInput Skipgram
        TextLineDataset TFRecordDataset TFRecordDatasetV2 FixedLengthRecordDataset
        FixedLengthRecordDatasetV2 CSVDataset CSVDatasetV2 ExperimentalCSVDataset LMDBDataset
        ExperimentalLMDBDataset SqlDataset ExperimentalSqlDataset LoadDataset
        SnapshotDatasetReader SnapshotChunkDataset ListSnapshotChunksDataset IO>ReadFile IO>FileRead
        """,
    ),
    **_each(
        "file-access",
        "lists any folder",
        "MatchingFiles MatchingFilesDataset ExperimentalMatchingFilesDataset",
    ),
    **_each(
        "file-access",
        "writes any file",
        """
        WriteFile Save SaveSlices SaveV2 MergeV2Checkpoints SaveDataset SaveDatasetV2
        DatasetToTFRecord ExperimentalDatasetToTFRecord CacheDataset CacheDatasetV2
        SnapshotDataset SnapshotDatasetV2 DistributedSave CreateSummaryFileWriter
        CreateSummaryDbWriter FileSystemSetConfiguration IO>FileInit
        """,
    ),
    **_each(
        "file-access",
        "connects to a server or starts one",
        """
        Rpc TryRpc RpcClient RpcCall RpcServer RpcServerStart RegisterDataset RegisterDatasetV2
        DataServiceDataset DataServiceDatasetV2 DataServiceDatasetV3 DataServiceDatasetV4
        """,
    ),
}
