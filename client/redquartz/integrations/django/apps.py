from django.apps import AppConfig


class RedQuartzConfig(AppConfig):  # type: ignore[misc]
    name = "redquartz.integrations.django"
    label = "redquartz"
    verbose_name = "Red Quartz"
