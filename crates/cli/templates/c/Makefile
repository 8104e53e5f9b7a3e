CFLAGS ?= -O2 -Wall -Wextra

ENDING := $(if $(filter Windows_NT,$(OS)),dll,$(if $(filter Darwin,$(shell uname)),dylib,so))
LIBRARY := lib@name@.$(ENDING)

$(LIBRARY): $(wildcard *.c *.h include/*.h)
	$(CC) -std=c99 $(CFLAGS) -shared -fPIC -fvisibility=hidden -Iinclude $(sort $(wildcard *.c)) -o $@ $(LDFLAGS) $(LDLIBS)

test: $(LIBRARY)
	sh test.sh

clean:
	rm -f $(LIBRARY)

.PHONY: test clean
