"""The tables. A change here needs a migration in migrations/versions, and a new REVISION.

Times are seconds since 1970 by the database's clock, so that API hosts need not agree on the time.
"""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Index, Integer, MetaData, Table, Text, false

REVISION = "0002"
PENDING = ("queued", "running")

metadata = MetaData()

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("request", Text, nullable=False),
    Column("depth", Text),
    Column("capability", Text),
    Column("forced", Boolean, nullable=False),
    # What a worker must have: matching.MachineNeeds, as JSON.
    Column("demands", Text, nullable=False),
    # Jobs with equal `solve_key` solve the same thing; with equal `check_key` they try the same on it.
    Column("solve_key", Text, nullable=False),
    Column("check_key", Text, nullable=False),
    # The plan asked for, until a result says which one was really tried.
    Column("plan_id", Text),
    Column("state", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("losses", Integer, nullable=False),
    Column("note", Text),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("worker", Text),
    Column("lease", Text),
    Column("lease_until", Double),
    Column("progress", Text),
    Column("launcher", Text),
    Column("launch", Text),
    Column("launch_step", Text),
    Column("launch_token", Text),
    Column("submitted", Boolean, nullable=False),
    Column("prepared", Boolean, nullable=False),
    Column("result", Text),
    Column("verdict", Text),
    Column("lock_digest", Text),
    Column("gpu", Text),
    Column("driver", Text),
    # Before `ended_at` where an earlier result was reused.
    Column("proved_at", Double),
    # It came from a project's files, so only a token can read it.
    Column("private", Boolean, nullable=False, server_default=false()),
    Index("jobs_by_state", "state", "demands", "created_at"),
    Index("jobs_by_solve_key", "solve_key"),
    Index("jobs_by_plan", "plan_id"),
    Index("jobs_by_lock", "lock_digest"),
    Index("jobs_by_lease", "lease"),
    Index("jobs_by_launcher", "launcher"),
    Index("jobs_by_launch_token", "launch_token"),
    Index("jobs_by_creation", "created_at"),
)

# What a user posted. It has a job for each capability, and shares a job with others that ask the same.
submissions = Table(
    "submissions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("request", Text, nullable=False),
    Column("plan", Text, nullable=False),
    Column("submitter", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)

parts = Table(
    "parts",
    metadata,
    Column("submission_id", Text, ForeignKey("submissions.id", ondelete="CASCADE"), primary_key=True),
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Index("parts_by_job", "job_id"),
)

# Workers and launchers that were heard from lately, with what they can run.
workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("offers", Text, nullable=False),
    Column("seen_at", Double, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("scopes", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
    Index("tokens_by_digest", "digest", unique=True),
)

# When each periodic chore was last done, by any API process.
chores = Table(
    "chores",
    metadata,
    Column("name", Text, primary_key=True),
    Column("done_at", Double, nullable=False),
)
