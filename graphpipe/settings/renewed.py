"""Which settings a refresh takes anew. The parser imports this, and must not wait for Arrow."""

from graphpipe.settings.models import GATES, PLAIN_EDGES, Settings

OF_ONE_COMMAND = {"run_id", "as_of", "read_at", "no_publish", "work_dir", "tables", "lost_vertices"}
OWNERS = {"assignment", "assignment_where"}
_RENEWED = {
    *OF_ONE_COMMAND,
    *GATES,
    *("fill_value", "non_finite", "split_labelled_only", "unknown_vertices", "ids"),
    *("negative_labels", "split_seed", "catalog_schema"),
}
OF_THE_CUT = {*Settings.model_fields, *PLAIN_EDGES, *OWNERS, "cut"} - _RENEWED
"""These stay as they were. A settings file may have them, since it may be the job's own."""
