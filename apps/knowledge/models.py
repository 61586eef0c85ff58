from django.db import models

from apps.accounts.models import User
from apps.ids import ids_with
from apps.ledger.models import Evidence, Named, Timestamped
from apps.projects.models import Project

HANDBOOK = "handbook"  # the shelf that every Project's library includes
document_id = ids_with("doc")


class Document(Named, Timestamped):
    """One version of a file in a library. It is kept when it is replaced or removed, since results may cite it."""

    id = models.CharField(primary_key=True, max_length=32, default=document_id, editable=False)
    project = models.ForeignKey(Project, models.PROTECT, null=True, related_name="documents")
    shelf = models.CharField(max_length=32, help_text="Its Project's id, or `handbook`.")
    name = models.CharField(max_length=200)
    version = models.CharField(max_length=200)
    source = models.CharField(max_length=2000, blank=True)
    content = models.ForeignKey(Evidence, models.PROTECT, related_name="+")
    passage_count = models.PositiveIntegerField()
    skipped_pages = models.JSONField(default=list, blank=True, help_text="Of a PDF: those with no text, such as scans.")
    current = models.BooleanField(default=True, help_text="Only the current version has passages, and is searched.")
    embedded_with = models.CharField(max_length=500, blank=True, help_text="The model, once all passages have vectors.")
    embedding_problem = models.TextField(blank=True)
    embed_after = models.DateTimeField(auto_now_add=True)
    added_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")

    class Meta:
        ordering = ["name", "-created_at"]
        constraints = [
            models.UniqueConstraint(
                fields=["shelf", "name"], condition=models.Q(current=True), name="one_current_version"
            )
        ]


class Passage(models.Model):
    """A searchable piece of a document. Its terms are in a database-specific table: see fulltext.py."""

    document = models.ForeignKey(Document, models.CASCADE, related_name="passages")
    number = models.PositiveIntegerField()
    heading = models.CharField(max_length=300, blank=True)
    page = models.PositiveIntegerField(null=True)
    start = models.PositiveIntegerField(help_text="In characters of the document's text.")
    text = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.document}, passage {self.number}"


class Vector(models.Model):
    passage = models.OneToOneField(Passage, models.CASCADE, primary_key=True, related_name="vector")
    model = models.CharField(max_length=500)
    values = models.BinaryField(help_text="Little-endian 16-bit floats.")

    def __str__(self) -> str:
        return str(self.passage)
