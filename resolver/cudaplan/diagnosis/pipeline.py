"""The entry points: check the input, run the readers, and write the report."""

from collections.abc import Iterable, Mapping, Sequence

from cudaplan.catalog import shipped
from cudaplan.diagnosis.assembly import assemble
from cudaplan.diagnosis.clues import Clues
from cudaplan.diagnosis.document import CleanDocument
from cudaplan.diagnosis.readers.arch_list import read_arch_lists
from cudaplan.diagnosis.readers.packages import read_packages
from cudaplan.diagnosis.readers.patterns import Patterns
from cudaplan.diagnosis.readers.projects import read_project
from cudaplan.diagnosis.report import write_up
from cudaplan.diagnosis.result import MAX_DOCUMENTS, MAX_TEXT, Diagnosis, Document
from cudaplan.errors import InputError
from cudaplan.model.answer import Request
from cudaplan.request.query import read_query
from cudaplan.request.question import Question
from cudaplan.resolution import Resolver


def diagnose(
    documents: str | Sequence[Document], request: Request | None = None, resolver: Resolver | None = None
) -> Diagnosis:
    """Explain a text, or several files. The fields of `request` add to the text, and win over it.

    Raises InputError for an empty or oversized text and for a bad field; a text with no facts is an answer.
    """
    documents = [Document(text=documents)] if isinstance(documents, str) else documents
    if len(documents) > MAX_DOCUMENTS:
        raise InputError(f"There are over {MAX_DOCUMENTS} files.", field="files")
    if sum(len(document.text) for document in documents) > MAX_TEXT:
        raise InputError(
            f"The text is over {MAX_TEXT // 2**20} MiB. Give the part around the error.", field="text"
        )
    if all(not document.text or document.text.isspace() for document in documents):
        raise InputError("There is no text to diagnose.", field="text")
    resolver = resolver or Resolver(shipped())
    question, clues = _given(request or Request(), resolver)
    for original in documents:
        document = CleanDocument(original)
        clues.documents.append(document)
        patterns = Patterns(document, clues)
        patterns.read_errors()
        patterns.read_facts()
        read_packages(document, clues, resolver.catalog)
        read_arch_lists(document, clues, resolver.catalog)
    for document in clues.documents:
        if document.project:
            read_project(document, document.project, clues, question.stack.python, resolver.catalog)
    return write_up(assemble(clues, question, resolver.catalog), question.understood, resolver)


def diagnose_facts(facts: Iterable[Mapping[str, str]], request: Request, resolver: Resolver) -> Diagnosis:
    """The same for facts that were measured and not read. They are named as the groups in clues.csv are."""
    question, clues = _given(request, resolver)
    for together in facts:
        clues.add(together, "tool")
    return write_up(assemble(clues, question, resolver.catalog), question.understood, resolver)


def _given(request: Request, resolver: Resolver) -> tuple[Question, Clues]:
    """The request, and as clues those of its fields that a question fills with defaults or keeps as ranges."""
    question, clues = resolver.understand(request), Clues()
    named = {name for name, value in vars(request).items() if value}
    named.update(read_query(request.query, resolver.catalog) if request.query else ())
    for name in named & {"os", "machine", "installer"}:
        clues.add({name: getattr(question.understood, name)}, "given")
    if question.torch:
        pinned = str(question.torch).removeprefix("==").removesuffix(".*")
        is_release = pinned.replace(".", "").isdecimal() and "." in pinned
        clues.add({"torch": pinned} if is_release else {"range": str(question.torch)}, "given")
    if question.cpu_only:
        clues.add({"cpu": "cpu"}, "given")
    if question.cuda:
        known = [cuda for cuda in resolver.catalog.toolkit if cuda in question.cuda]
        if len(known) != 1:
            raise InputError("To diagnose, `cuda` must be one known version, such as 11.8.", field="cuda")
        clues.add({"cuda": str(known[0])}, "given")
    return question, clues
