from django.db import models


class Run(models.Model):
    """A delivery run. Its table is `runs_run`."""

    driver = models.CharField(max_length=50)
