CFLAGS ?= -O2 -Wall -Wextra

lib@name@.so: $(wildcard *.c *.h include/*.h)
	$(CC) -std=c99 $(CFLAGS) -shared -fPIC -fvisibility=hidden -Iinclude $(wildcard *.c) -o $@ $(LDFLAGS) $(LDLIBS)

test: lib@name@.so
	sh test.sh

clean:
	rm -f lib@name@.so

.PHONY: test clean
