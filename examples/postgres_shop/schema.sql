CREATE TABLE products (
    id integer PRIMARY KEY,
    category text NOT NULL,
    name text NOT NULL,
    price integer NOT NULL,
    stock integer NOT NULL CHECK (stock >= 0)
);
CREATE INDEX ON products (category);

CREATE TABLE customers (
    id integer PRIMARY KEY,
    name text NOT NULL,
    token text NOT NULL UNIQUE,
    credit integer NOT NULL CHECK (credit >= 0)
);

CREATE TABLE orders (
    customer integer NOT NULL REFERENCES customers,
    product integer NOT NULL
);
CREATE INDEX ON orders (customer);

INSERT INTO products
SELECT id, 'aisle-' || (id - 1) / 20 + 1, 'Product ' || id, 10, 1000 FROM generate_series(1, 6000) AS id;

INSERT INTO customers VALUES (1, 'Ann', 'ann-token', 1000000), (2, 'Bob', 'bob-token', 1000000), (3, 'Eve', 'eve-token', 0);

-- Each payload is a tag to purge. PostgreSQL sends it at the commit, and drops it at a rollback.
CREATE FUNCTION announce_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- The shop purges for its own writes. That spares them the lock on the whole server that NOTIFY takes at a commit.
    IF current_setting('application_name') = 'shop' THEN
        RETURN NULL;
    END IF;

    IF TG_OP = 'TRUNCATE' THEN
        PERFORM pg_notify('purges', 'database');
    ELSIF TG_TABLE_NAME = 'products' THEN
        PERFORM pg_notify('purges', 'product-' || id) FROM unnest(ARRAY[OLD.id, NEW.id]) AS id WHERE id IS NOT NULL;
        IF (OLD.id, OLD.category) IS DISTINCT FROM (NEW.id, NEW.category) THEN
            PERFORM pg_notify('purges', 'categories');
        END IF;
    ELSIF TG_TABLE_NAME = 'customers' THEN
        PERFORM pg_notify('purges', 'customer-' || id) FROM unnest(ARRAY[OLD.id, NEW.id]) AS id WHERE id IS NOT NULL;
        IF (OLD.id, OLD.token) IS DISTINCT FROM (NEW.id, NEW.token) THEN
            PERFORM pg_notify('purges', 'tokens');
        END IF;
    ELSE
        PERFORM pg_notify('purges', 'customer-' || id) FROM unnest(ARRAY[OLD.customer, NEW.customer]) AS id WHERE id IS NOT NULL;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON products FOR EACH ROW EXECUTE FUNCTION announce_change();
CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON customers FOR EACH ROW EXECUTE FUNCTION announce_change();
CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION announce_change();
CREATE TRIGGER emptied AFTER TRUNCATE ON products EXECUTE FUNCTION announce_change();
CREATE TRIGGER emptied AFTER TRUNCATE ON customers EXECUTE FUNCTION announce_change();
CREATE TRIGGER emptied AFTER TRUNCATE ON orders EXECUTE FUNCTION announce_change();
