"""What keeps runs moving: workers, their heartbeats, the Celery task, rescue and the sweeper."""
