# From the top of the checkout:  docker build -f deploy/Dockerfile -t holdshort .
# It has all but the heaviest extras. For your workers, build FROM this image and add your workflows and what they need.
FROM python:3.13-slim AS build
COPY requirements/image.txt /tmp/image.txt
RUN python -m venv /opt/holdshort && /opt/holdshort/bin/pip install --no-cache-dir --no-deps -r /tmp/image.txt
COPY . /src
RUN /opt/holdshort/bin/pip install --no-cache-dir --no-deps /src

FROM python:3.13-slim
RUN useradd --system --create-home --home-dir /var/lib/holdshort holdshort && install -d -o holdshort /srv/attachments
COPY --from=build /opt/holdshort /opt/holdshort
ENV PATH=/opt/holdshort/bin:$PATH HOLDSHORT_HOME=/var/lib/holdshort PYTHONUNBUFFERED=1
USER holdshort
WORKDIR /var/lib/holdshort
EXPOSE 8000
ENTRYPOINT ["holdshort"]
CMD ["serve", "--host", "0.0.0.0"]
