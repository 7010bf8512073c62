"""Template tags of these pages: `{% load governance %}`."""

from django import template

register = template.Library()
