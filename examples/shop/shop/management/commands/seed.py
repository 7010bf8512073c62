from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group
from django.core.management.base import BaseCommand
from shop.models import User


class Command(BaseCommand):
    help = "Add ada@example.com, of Finance, and bob@example.com, who has two orders."

    def add_arguments(self, parser):
        parser.add_argument("password")

    def handle(self, password, **options):
        hashed = make_password(password)
        ada = User.objects.create(email="ada@example.com", password=hashed, is_staff=True, is_superuser=True)
        ada.groups.add(Group.objects.create(name="Finance"))
        bob = User.objects.create(email="bob@example.com", password=hashed)
        bob.orders.create(total="1480.00")
        bob.orders.create(total="19.90")
