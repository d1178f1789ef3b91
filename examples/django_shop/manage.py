"""A shop that confirms orders and cancels unpaid ones. With REDQUARTZ_URL set:

python manage.py migrate --run-syncdb
python manage.py redquartz worker --scheduler
python manage.py runserver
curl localhost:8000/orders -d email=me@example.com
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
